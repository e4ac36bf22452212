// Package version has Berth's release number. The Makefile reads it from this file too.
package version

// Release is the version of this source tree, and the tag of its image.
const Release = "0.2.0"
