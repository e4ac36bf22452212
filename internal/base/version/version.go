// Package version names this build.
package version

// Release is the version of this source tree, and the tag of its image.
const Release = "0.2.0"
