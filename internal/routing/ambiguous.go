package routing

import "strings"

// Backends disagree on what some paths mean. A lenient backend may read %2F or a backslash as a slash, merge repeated
// slashes, or drop the ";parameters" of a segment. Each backend does some of these, in its own order. So a request for
// //admin can miss the route for /admin, with its access rule, and still be served as /admin.
//
// This file works out a path's alternate paths, which are the other paths that a lenient backend could take it for.
// Package match checks them against the access rules. A Go parameter named key is a path that PathKey has normalised.

// maxSegments limits the work that one path can cause in AlternatePaths.
const maxSegments = 64

// HasHiddenDotSegment reports whether a lenient backend could find a "." or ".." segment in a path, as in /a/..%2Fb.
// ResolveDots does not remove a segment that is hidden in this way, and the backend could follow it out of a directory.
func HasHiddenDotSegment(key string) bool {
	if !strings.Contains(key, ".") {
		return false
	}
	for segment := range strings.SplitSeq(normalizeSeparators(key), "/") {
		name, _, _ := strings.Cut(segment, ";")
		if name == "." || name == ".." {
			return true
		}
	}
	return false
}

// IsAmbiguous reports whether backends could disagree on what a path means.
func IsAmbiguous(key string) bool {
	// PathKey has decoded every escape except %2F, %25 and invalid UTF-8, so a percent sign here marks one of those.
	return strings.ContainsAny(key, `%\;`) || strings.Contains(key, "//")
}

// AlternatePaths returns the other paths that a lenient backend could take a path for. The list may have duplicates.
// The second result is false if the path could lead anywhere, because it has a hidden dot segment or too many segments
// to work through.
func AlternatePaths(key string) (paths []string, known bool) {
	if !IsAmbiguous(key) {
		return nil, true
	}
	if HasHiddenDotSegment(key) || strings.Count(normalizeSeparators(key), "/") > maxSegments {
		return nil, false
	}
	// The order of the steps matters. A backend that drops parameters first also drops any %2F or backslash inside them.
	for _, variant := range [...]string{normalizeSeparators(key), normalizeSeparators(WithoutParameters(key))} {
		normalized := ""
		for segment := range strings.SplitSeq(WithoutParameters(variant), "/") {
			if segment == "" {
				continue
			}
			// A less lenient backend may normalise only the first segments in this way. So each prefix of the normalised
			// path is listed, unless key has the same prefix.
			normalized += "/" + segment
			if !strings.HasPrefix(key+"/", normalized+"/") {
				paths = append(paths, normalized)
			}
		}
		if normalized == "" || strings.HasSuffix(WithoutParameters(variant), "/") {
			normalized += "/"
		}
		if normalized != key {
			paths = append(paths, normalized)
		}
	}
	return paths, true
}

// normalizeSeparators replaces each %2F and each backslash with a slash.
func normalizeSeparators(key string) string {
	return strings.ReplaceAll(strings.ReplaceAll(key, "%2F", "/"), `\`, "/")
}

// WithoutParameters returns the path without the ";parameters" of each segment.
func WithoutParameters(key string) string {
	if !strings.Contains(key, ";") {
		return key
	}
	segments := strings.Split(key, "/")
	for i, segment := range segments {
		segments[i], _, _ = strings.Cut(segment, ";")
	}
	return strings.Join(segments, "/")
}

// MergeSlashes replaces each run of slashes with a single slash.
func MergeSlashes(path string) string {
	for strings.Contains(path, "//") {
		path = strings.ReplaceAll(path, "//", "/")
	}
	return path
}
