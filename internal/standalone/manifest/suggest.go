package manifest

import "strings"

// nearest returns the candidate of which a word is most likely a misspelling, and whether there is one. It ignores
// case. It allows two edits, or only one in a short word.
func nearest(word string, candidates []string) (string, bool) {
	word = strings.ToLower(strings.TrimSpace(word))
	best := ""
	bestDistance := 3 // A candidate must be nearer than this.
	if len(word) < 6 {
		bestDistance = 2
	}
	for _, candidate := range candidates {
		if len(word) > len(candidate)+2 {
			continue // The lengths rule out a match, and a very long word would be slow to compare.
		}
		if d := editDistance(word, strings.ToLower(candidate)); d < bestDistance {
			best, bestDistance = candidate, d
		}
	}
	return best, best != ""
}

// editDistance returns the fewest edits that turn a into b. An edit inserts, deletes or changes one byte, or swaps two
// neighbouring bytes.
func editDistance(a, b string) int {
	// cost[i][j] is the distance from a[:i] to b[:j].
	cost := make([][]int, len(a)+1)
	for i := range cost {
		cost[i] = make([]int, len(b)+1)
		for j := range cost[i] {
			if i == 0 || j == 0 {
				cost[i][j] = i + j
				continue
			}
			change := cost[i-1][j-1]
			if a[i-1] != b[j-1] {
				change++
			}
			cost[i][j] = min(change, cost[i-1][j]+1, cost[i][j-1]+1)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				cost[i][j] = min(cost[i][j], cost[i-2][j-2]+1)
			}
		}
	}
	return cost[len(a)][len(b)]
}
