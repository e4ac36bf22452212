//go:build !linux

package nginx

import "os"

func multipath(*os.File) bool { return false }
