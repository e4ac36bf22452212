package filter

import (
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

func checkHeaderChanges(changes *routing.HeaderChanges) error {
	for _, name := range changes.Remove {
		if err := routing.CheckHeader(name, ""); err != nil {
			return err
		}
	}
	for _, header := range slices.Concat(changes.Set, changes.Add) {
		if err := routing.CheckHeader(header.Name, header.Value); err != nil {
			return err
		}
	}
	return nil
}

// compileRequestHeaders returns a step that changes a request's headers.
// The Host header is handled apart from the others, because message.Request keeps it in a field of its own.
func compileRequestHeaders(changes *routing.HeaderChanges) requestStep {
	exceptHost := routing.HeaderChanges{Remove: slices.Clone(changes.Remove)}
	host := ""
	for _, header := range changes.Set {
		if message.RoleOf(header.Name) == message.Host {
			host = header.Value
		} else {
			exceptHost.Set = append(exceptHost.Set, header)
			exceptHost.Remove = append(exceptHost.Remove, header.Name) // So the step also removes X_User if it sets X-User.
		}
	}
	for _, header := range changes.Add {
		if message.RoleOf(header.Name) == message.Host { // A request has only one Host, so adding replaces it.
			host = header.Value
		} else {
			exceptHost.Add = append(exceptHost.Add, header)
		}
	}
	return func(rc *RequestContext) Answer {
		removeLookalikes(&rc.Request.Header, exceptHost.Remove...)
		applyHeaderChanges(&rc.Request.Header, &exceptHost)
		if host != "" {
			rc.Request.Host = host
		}
		return Answer{}
	}
}

func applyHeaderChanges(header *message.Header, changes *routing.HeaderChanges) {
	for _, name := range changes.Remove {
		header.Remove(name)
	}
	for _, field := range changes.Set {
		header.Set(field.Name, field.Value)
	}
	for _, field := range changes.Add {
		header.Add(field.Name, field.Value)
	}
}

// removeLookalikes removes the fields whose names differ from a given name only by underscores and dashes.
// CGI-style backends do not tell the two apart, so a client could otherwise pass off its own X_User as X-User.
func removeLookalikes(header *message.Header, names ...string) {
	*header = slices.DeleteFunc(*header, func(field message.Field) bool {
		return slices.ContainsFunc(names, func(name string) bool {
			return len(name) == len(field.Name) && !field.Is(name) && strings.EqualFold(withDashes(field.Name), withDashes(name))
		})
	})
}
