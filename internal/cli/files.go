package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/berth-lb/berth/internal/standalone/manifest"
)

// addFilesFlag gives a command the -f flag, which it cannot do without.
func addFilesFlag(command *cobra.Command, paths *[]string, usage string) {
	command.Flags().StringArrayVarP(paths, "filename", "f", nil, usage)
	_ = command.MarkFlagFilename("filename", "yaml", "yml", "json") // Fails only for a flag that does not exist.
	command.Args = func(_ *cobra.Command, args []string) error {
		if len(args) > 0 {
			return fmt.Errorf("unexpected argument %q; put -f before each file or folder", args[0])
		}
		if len(*paths) == 0 {
			return errors.New("no manifests named; give a file or folder with -f")
		}
		return checkPaths(*paths)
	}
}

func checkPaths(paths []string) error {
	for _, path := range paths {
		if _, err := os.Stat(path); path != manifest.Stdin && errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%q does not exist; give -f a manifest, or a folder of them", path)
		}
	}
	return nil
}
