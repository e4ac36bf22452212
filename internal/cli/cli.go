// Package cli is the berth command: its flags, its output and its exit codes. The program in cmd/berth calls Main.
//
// Start with cli.go, which lists the commands and turns their errors into exit codes. Most other files hold one
// command, and leave the work to a package under inspect, standalone or cli. These files are shared:
//   - cluster.go has kubectl's flags and the client of the API server.
//   - source.go reads objects from either the cluster or files.
//   - output.go prints JSON, colours and progress.
//
// A snapshot is the objects that the operator would read, from a cluster or from files. To resolve a snapshot is to
// compute its plan and route tables with the operator's own code.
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

// failure wraps the error of a command whose command line was correct, and gives exit code 1. Main treats an error
// that is not wrapped as a mistake on the command line, which gives exit code 2.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// asFailure wraps an error in failure. It returns nil for nil.
func asFailure(err error) error {
	if err == nil {
		return nil
	}
	return failure{err}
}

// errReported gives exit code 1 with no further message. A command returns it after printing its problems.
var errReported = errors.New("problems were reported")

// Root returns the berth command with all its subcommands.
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
	// A program named kubectl-berth is run as a kubectl plugin, so the help must call it "kubectl berth".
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

// oneArgument requires exactly one argument. Its error says what to give, with argumentDescription.
func oneArgument(argumentDescription string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("got %d arguments; give one: %s", len(args), argumentDescription)
		}
		return nil
	}
}
