// Package cli is the berth command: its flags, its output and its exit codes.
package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-lb/berth/internal/base/version"
)

// The exit codes.
const (
	exitOK      = 0
	exitFailure = 1
	exitUsage   = 2
)

// failure is an error of a command that was called correctly. Any other error is one of usage.
type failure struct{ error }

// asFailure marks an error as a failure, and keeps nil.
func asFailure(err error) error {
	if err == nil {
		return nil
	}
	return failure{err}
}

// errReported ends a command that has already said what is wrong.
var errReported = errors.New("problems were reported")

// Root is the tree of commands.
func Root() *cobra.Command {
	root := &cobra.Command{
		Use:           "berth",
		Short:         "Load balancers on demand, for Kubernetes or from files",
		Version:       version.Release,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(
		certificateNamesCommand(), claimCommand(), dashboardCommand(), demoCommand(), dnsCommand(), doctorCommand(),
		dryRunCommand(), explainCommand(), exportCommand(), generateCommand(), installCommand(), logsCommand(),
		migrateCommand(), rotateKeysCommand(), runCommand(), statusCommand(), uninstallCommand(), validateCommand(), versionCommand(),
	)
	return root
}

// Main runs the command that args name, and returns its exit code.
func Main(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := Root()
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl-") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl berth"}
	}
	// kubectl runs a program of this name to complete a plugin's arguments.
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl_complete-") {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)

	command, err := root.ExecuteC()
	_, failed := errors.AsType[failure](err)
	switch {
	case err == nil:
		return exitOK
	case errors.Is(err, errReported):
		return exitFailure
	case failed:
		fmt.Fprintln(stderr, "berth:", err)
		return exitFailure
	}
	fmt.Fprintf(stderr, "berth: %v\nSee '%s --help'.\n", err, command.CommandPath())
	return exitUsage
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		Run: func(command *cobra.Command, _ []string) {
			fmt.Fprintf(command.OutOrStdout(), "berth %s (%s, %s/%s)\n", version.Release, runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	}
}

func oneArgument(what string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("got %d arguments; give one: %s", len(args), what)
		}
		return nil
	}
}
