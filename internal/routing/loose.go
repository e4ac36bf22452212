package routing

import "strings"

// The most forgiving backends take %2F and a backslash for a slash, merge slashes, and drop
// ";parameters". Each does some of that, in an order of its own. The paths here are from PathKey.

// maxSegments bounds the work that a path can cause.
const maxSegments = 64

// HidesDots reports whether such a backend could find a "." or ".." segment in a path.
func HidesDots(key string) bool {
	if !strings.Contains(key, ".") {
		return false
	}
	for segment := range strings.SplitSeq(slashed(key), "/") {
		if segment, _, _ = strings.Cut(segment, ";"); segment == "." || segment == ".." {
			return true
		}
	}
	return false
}

// IsAmbiguous reports whether backends could differ on what a path means.
func IsAmbiguous(key string) bool {
	return strings.ContainsAny(key, `%\;`) || strings.Contains(key, "//")
}

// LooseReadings gives the other paths whose routes such a backend could take a path for. It is
// false if the path could lead anywhere.
func LooseReadings(key string) (readings []string, known bool) {
	if !IsAmbiguous(key) {
		return nil, true
	}
	if HidesDots(key) || strings.Count(slashed(key), "/") > maxSegments {
		return nil, false
	}
	// A backend that drops a parameter first drops any %2F or backslash in it too.
	for _, reading := range [...]string{slashed(key), slashed(WithoutParameters(key))} {
		loose := ""
		for segment := range strings.SplitSeq(WithoutParameters(reading), "/") {
			if segment == "" {
				continue
			}
			// One that is less forgiving reads the rest otherwise, so each step on the way counts.
			if loose += "/" + segment; !strings.HasPrefix(key+"/", loose+"/") {
				readings = append(readings, loose)
			}
		}
		if loose == "" || strings.HasSuffix(WithoutParameters(reading), "/") {
			loose += "/"
		}
		if loose != key {
			readings = append(readings, loose)
		}
	}
	return readings, true
}

func slashed(key string) string {
	return strings.ReplaceAll(strings.ReplaceAll(key, "%2F", "/"), `\`, "/")
}

// WithoutParameters drops the ";parameters" of each segment.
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

// MergeSlashes makes one slash of each run.
func MergeSlashes(path string) string {
	for strings.Contains(path, "//") {
		path = strings.ReplaceAll(path, "//", "/")
	}
	return path
}
