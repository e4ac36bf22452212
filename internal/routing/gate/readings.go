package gate

import (
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

// maxReadingBytes bounds the text that one request can have every pattern of a host run over.
const maxReadingBytes = 128 << 10

// readings is routing.LooseReadings, and those that only a pattern can tell apart.
func (g *Gate) readings(key string) (readings []string, known bool) {
	if readings, known = routing.LooseReadings(key); len(readings) == 0 || g.patterns == 0 {
		return readings, known
	}
	readings = append(readings, partialReadings(key)...)
	slices.Sort(readings)
	readings = slices.Compact(readings)
	size := 0
	for _, reading := range readings {
		size += len(reading)
	}
	return readings, size <= maxReadingBytes
}

// Tidied is an escaped path as nginx matches it.
func Tidied(path string) string {
	if !strings.Contains(path, "//") && !strings.Contains(path, "%2") {
		return path
	}
	return routing.ResolveDots(routing.MergeSlashes(strings.ReplaceAll(strings.ReplaceAll(path, "%2F", "/"), "%2f", "/")))
}

// partialReadings are those of backends that forgive only some things. A pattern such as
// /users/[^/]+/keys can match one of these, and neither the path nor its loosest reading.
func partialReadings(key string) []string {
	readings := []string{key}
	for _, forgive := range [...]func(string) string{
		routing.WithoutParameters,
		func(path string) string { return strings.ReplaceAll(path, "%2F", "/") },
		func(path string) string { return strings.ReplaceAll(path, `\`, "/") },
		routing.WithoutParameters,
		routing.MergeSlashes,
	} {
		for _, reading := range readings {
			if next := forgive(reading); !slices.Contains(readings, next) {
				readings = append(readings, next)
			}
		}
	}
	return readings[1:]
}
