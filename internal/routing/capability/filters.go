package capability

import (
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

// The lengths in the names of LongPaths and LongHeaders.
const longPath, longName, longValue = 200, 46, 4000

// What is not unusual, beside ASCII letters and digits.
const inPaths, inNames, inValues = "/._~-", "-_", " /._~-:=,;+@*"

func filterNeeds(filter routing.Filter) []Feature {
	switch {
	case filter.SourceRanges != nil:
		return []Feature{SourceRanges}
	case filter.HTTPSRedirect != nil && filter.HTTPSRedirect.Port != 443:
		return []Feature{RedirectPort}
	case filter.ReplacePrefix != nil && !IsPlain(filter.ReplacePrefix.With, inPaths):
		return []Feature{ReplacePrefix, AnyText}
	case filter.ReplacePrefix != nil:
		return []Feature{ReplacePrefix}
	case filter.Relocate != nil && filter.Relocate.Scheme == "https" && filter.Relocate.Port != 443:
		return []Feature{RedirectPort}
	}
	return slices.Concat(headerNeeds(filter.RequestHeaders), headerNeeds(filter.ResponseHeaders), annotationNeeds(filter))
}

func headerNeeds(changes *routing.HeaderChanges) []Feature {
	if changes == nil {
		return nil
	}
	headers := slices.Concat(changes.Set, changes.Add)
	for _, name := range changes.Remove {
		headers = append(headers, routing.Header{Name: name})
	}
	var needs []Feature
	for _, header := range headers {
		if len(header.Name) > longName || len(header.Value) > longValue {
			needs = append(needs, LongHeaders)
		}
		// A BIG-IP runs a value that starts so.
		if !IsPlain(header.Name, inNames) || !IsPlain(header.Value, inValues) || strings.HasPrefix(strings.ToLower(strings.TrimSpace(header.Value)), "tcl:") {
			needs = append(needs, AnyText)
		}
	}
	return needs
}

// IsPlain says that a text has only ASCII letters, digits and the given punctuation.
func IsPlain(text, punctuation string) bool {
	return !strings.ContainsFunc(text, func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && !strings.ContainsRune(punctuation, c)
	})
}
