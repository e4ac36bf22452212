package filter

import (
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

func check(changes *routing.HeaderChanges) error {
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

func requestHeaders(changes *routing.HeaderChanges) requestStep {
	others := routing.HeaderChanges{Remove: slices.Clone(changes.Remove)}
	host := ""
	for _, header := range changes.Set {
		if message.RoleOf(header.Name) == message.Host {
			host = header.Value
		} else {
			others.Set = append(others.Set, header)
			others.Remove = append(others.Remove, header.Name)
		}
	}
	for _, header := range changes.Add {
		if message.RoleOf(header.Name) == message.Host { // A request has only one.
			host = header.Value
		} else {
			others.Add = append(others.Add, header)
		}
	}
	return func(s *Subject) Answer {
		removeLookalikes(&s.Request.Header, others.Remove...)
		change(&s.Request.Header, &others)
		if host != "" {
			s.Request.Host = host
		}
		return Answer{}
	}
}

func change(header *message.Header, changes *routing.HeaderChanges) {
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

// removeLookalikes is for CGI and its heirs, which take an underscore for a dash. A client could pass its own X_User for X-User.
func removeLookalikes(header *message.Header, names ...string) {
	*header = slices.DeleteFunc(*header, func(field message.Field) bool {
		return slices.ContainsFunc(names, func(name string) bool {
			return len(name) == len(field.Name) && !field.Is(name) && strings.EqualFold(dashed(field.Name), dashed(name))
		})
	})
}
