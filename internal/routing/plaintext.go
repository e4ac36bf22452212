package routing

import (
	"regexp"
	"slices"
	"strings"
)

// This file tells the text that every provider takes from the text that needs a feature.

// LongPath is the length in the name of features.LongPaths.
const LongPath = 200

// The lengths in the name of features.LongHeaders.
const longName, longValue = 46, 4000

// What is usual in a header, beside ASCII letters and digits.
const inNames, inValues = "-_", " /._~-:=,;+@*"

// IsPlain says that a text has only ASCII letters, digits and the given punctuation.
func IsPlain(text, punctuation string) bool {
	return !strings.ContainsFunc(text, func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && !strings.ContainsRune(punctuation, c)
	})
}

// IsPlainPath says that a path has no character that means something in a provider's configuration.
func IsPlainPath(path string) bool { return IsPlain(path, "/._~-") }

// IsIntricate is true of an expression that cannot be restated for a path that is still escaped, or would then be too long.
func IsIntricate(pattern string) bool {
	const mostBytes, mostClasses = 120, 10
	return len(pattern) > mostBytes || regexp.MustCompile(`[^ -~]|%|\\[xpPbB0-7]|\(\?[^:]`).MatchString(pattern) ||
		len(regexp.MustCompile(`\\[dDsSwW]|[.\[]`).FindAllString(strings.ReplaceAll(pattern, `\.`, ""), -1)) > mostClasses
}

// isPathTemplate is true of an absolute path of plain text and captures.
func isPathTemplate(to Template) bool {
	return len(to) > 0 && strings.HasPrefix(to[0].Text, "/") && len(to.String()) <= LongPath && !slices.ContainsFunc(to, func(part Part) bool {
		return !IsPlainPath(part.Text) || HidesDots(part.Text) || part.Variable != "" && (part.Variable != VarCapture || part.Name == "0")
	})
}

// steerable is true of a URL that a client could turn to another site, unless its variables are escaped.
func steerable(url Template) bool {
	start := len(url) > 1 && url[0].Variable != VarScheme && len(url[0].Text) < 2
	return start || len(url) == 1 && url[0].Variable != "" || slices.ContainsFunc(url, func(part Part) bool { return part.Name != "" })
}

func hasRare(template Template) bool {
	common := []Variable{
		"", VarScheme, VarHost, VarHTTPHost, VarPort, VarMethod, VarURI,
		VarQuery, VarQueryMark, VarClient,
	}
	return slices.ContainsFunc(template, func(part Part) bool {
		header := part.Variable == VarHeader && IsPlain(part.Name, inNames)
		named := (part.Variable == VarCookie || part.Variable == VarArgument) && IsPlain(part.Name, "_")
		if header || named {
			return part.Name == "" || len(part.Name) > longName
		}
		return part.Name != "" || !slices.Contains(common, part.Variable)
	})
}
