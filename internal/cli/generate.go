package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/berth-lb/berth/internal/base/version"
	"github.com/berth-lb/berth/internal/standalone"
	"github.com/berth-lb/berth/internal/standalone/generate"
)

func generateCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "generate",
		Short: "Write the systemd unit or the static pod that starts 'berth run'",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return errors.New("name what to generate: systemd-unit or static-pod")
		},
	}
	var program, image string
	unit := bootFileCommand("systemd-unit", "systemd unit", "/etc/systemd/system/berth.service",
		func(options standalone.Options) (string, error) { return generate.Unit(program, options) })
	unit.Flags().StringVar(&program, "program", "/usr/local/bin/berth", "`PATH` of berth on the host")
	pod := bootFileCommand("static-pod", "static pod", "/etc/kubernetes/manifests/berth.yaml",
		func(options standalone.Options) (string, error) { return generate.Pod(image, options) })
	pod.Flags().StringVar(&image, "image", "localhost/berth:"+version.Release,
		"`NAME` of Berth's image, which the host must already have")
	command.AddCommand(unit, pod)
	return command
}

// bootFileCommand returns a subcommand of `berth generate`, which writes the file that the function render returns. The
// help and the errors call the file by fileKind, such as "systemd unit". The help's example writes to usualPath.
func bootFileCommand(name, fileKind, usualPath string, render func(standalone.Options) (string, error)) *cobra.Command {
	var options standalone.Options
	var output string
	command := &cobra.Command{
		Use:   name,
		Short: "Write a " + fileKind + " that starts 'berth run' at boot",
		Long: "Write a " + fileKind + ` that starts 'berth run' with these flags, and restarts it
whenever it ends. The paths are those of the host that will run it, and need not
exist here. Every host of a group takes the same file.`,
		Example: "  berth generate " + name + " --peer 192.0.2.11,192.0.2.12 --key-file /etc/berth/key \\\n    -o " + usualPath,
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			text, err := render(options)
			switch {
			case err != nil:
				return err
			case output == "":
				_, err = io.WriteString(command.OutOrStdout(), text)
			default:
				err = writeAtomically(output, text)
			}
			if err != nil {
				return failure{fmt.Errorf("cannot write the %s: %w; give -o a file in a folder that you may write to", fileKind, err)}
			}
			return nil
		},
	}
	command.Flags().StringArrayVarP(&options.Paths, "filename", "f", []string{"/etc/berth"},
		"`PATH` of a manifest or a folder of them; may be repeated")
	command.Flags().StringVar(&options.StateDir, "state-dir", "/var/lib/berth", "keep addresses across restarts in `DIR`")
	command.Flags().StringVarP(&output, "output", "o", "", "replace `FILE` (default: standard output)")
	addHostFlags(command, &options)
	return command
}

// writeAtomically writes a hidden temporary file, and renames it to path. The file must be hidden because a
// kubelet starts every other file in its folder, even one that is half written.
func writeAtomically(path, text string) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", path)
	}
	temporary, err := os.CreateTemp(filepath.Dir(path), ".berth-*")
	if err != nil {
		return err
	}
	defer os.Remove(temporary.Name())
	_, err = temporary.WriteString(text)
	err = errors.Join(err, temporary.Chmod(0o644), temporary.Sync(), temporary.Close())
	if err != nil {
		return err
	}
	return os.Rename(temporary.Name(), path)
}
