package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/standalone"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

// source is where a command reads objects from: the files of -f if there are any, or else the cluster.
type source struct {
	*cluster
	paths []string
}

// resolved is a snapshot of the objects, with the plan and the route tables that follow from them.
type resolved struct {
	*snapshot.Snapshot
	resolve.Resolution
}

// addSourceFlags gives a command kubectl's flags and an optional -f.
func addSourceFlags(command *cobra.Command) *source {
	s := &source{cluster: addClusterFlags(command)}
	command.Flags().StringArrayVarP(&s.paths, "filename", "f", nil,
		"`PATH` of a manifest or a folder of them, or - for standard input, to read in place of the cluster; "+
			"may be repeated")
	_ = command.MarkFlagFilename("filename", "yaml", "yml", "json") // Fails only for a flag that does not exist.
	return s
}

// read loads the objects, and computes their plan and route tables. If a file has a problem, it prints the problem and
// fails, because an answer that ignored the file would mislead.
func (s *source) read(command *cobra.Command) (resolved, error) {
	if len(s.paths) == 0 {
		read, err := s.resolve(command.Context())
		return read, asFailure(err)
	}
	if err := checkPaths(s.paths); err != nil {
		return resolved{}, err
	}
	set, err := manifest.Load(s.paths, command.InOrStdin())
	if err != nil {
		return resolved{}, failure{err}
	}
	var problems []standalone.Finding
	for _, finding := range set.Findings {
		if !finding.Notice {
			problems = append(problems, standalone.Finding{Finding: finding})
			err = errReported
		}
	}
	standalone.PrintFindings(command.ErrOrStderr(), problems)
	objects, resolution := standalone.Resolve(set)
	return resolved{objects, resolution}, err
}

// addFilesFlag gives a command a required -f flag, and makes the command refuse other arguments.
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

// checkPaths returns an error for the first path that does not exist.
func checkPaths(paths []string) error {
	for _, path := range paths {
		if _, err := os.Stat(path); path != manifest.Stdin && errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%q does not exist; give -f a manifest, or a folder of them", path)
		}
	}
	return nil
}
