package filter

import (
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/proxy/message"
	"github.com/berth-lb/berth/internal/routing"
)

func check(changes *routing.HeaderChanges) error {
	for _, name := range changes.Remove {
		if err := routing.CheckHeader(name, ""); err != nil {
			return err
		}
	}
	for _, header := range changes.Set {
		if err := routing.CheckHeader(header.Name, header.Value); err != nil {
			return err
		}
	}
	return nil
}

func requestHeaders(changes *routing.HeaderChanges) func(*Subject) Answer {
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
	// CGI and its heirs take an underscore for a dash, so a client could pass its own X_User for X-User.
	lookalike := func(field message.Field) bool {
		if !strings.Contains(field.Name, "_") {
			return false
		}
		dashed := message.Field{Name: strings.ReplaceAll(field.Name, "_", "-")}
		return slices.ContainsFunc(others.Remove, dashed.Is)
	}
	return func(s *Subject) Answer {
		s.Request.Header = slices.DeleteFunc(s.Request.Header, lookalike)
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
}
