package cli

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-lb/berth/internal/standalone"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

func certificateNamesCommand() *cobra.Command {
	var paths []string
	var claim, format string
	command := &cobra.Command{
		Use:   "certificate-names -f PATH",
		Short: "Print the names and addresses that the API servers' certificate must carry",
		Long: `A TCP listener passes TLS through, so clients verify the backend's certificate
against what they dialled. Print the claim's addresses, its certificateNames, and
the name that its health check verifies. Add them to those that the certificate
has already.`,
		Example: `  berth certificate-names -f /etc/berth
  berth certificate-names -f /etc/berth --format kubeadm`,
		RunE: func(command *cobra.Command, _ []string) error {
			formatters := map[string]func([]string) string{"lines": formatLines, "kubeadm": formatKubeadm, "openssl": formatOpenSSL}
			write := formatters[format]
			if write == nil {
				return fmt.Errorf("--format %q is not known; write lines, kubeadm or openssl", format)
			}
			set, err := manifest.Load(paths, command.InOrStdin())
			if err != nil {
				return failure{err}
			}
			names, err := standalone.CertificateNames(set, claim)
			if err != nil {
				return failure{err}
			}
			fmt.Fprintln(command.OutOrStdout(), write(names))
			return nil
		},
	}
	addFilesFlag(command, &paths, "`PATH` of a manifest or a folder of them, or - for standard input; may be repeated")
	command.Flags().StringVar(&claim, "claim", "", "the claim, as `NAMESPACE/NAME` (default: the only one with a TCP listener)")
	command.Flags().StringVar(&format, "format", "lines", "`FORMAT` of the names: lines, kubeadm or openssl")
	return command
}

func formatLines(names []string) string { return strings.Join(names, "\n") }

// formatKubeadm returns the names as a part of kubeadm's configuration. It quotes each name, because YAML would
// misread a wildcard and some IPv6 addresses.
func formatKubeadm(names []string) string {
	text := "apiServer:\n  certSANs:"
	for _, name := range names {
		text += fmt.Sprintf("\n    - %q", name)
	}
	return text
}

// formatOpenSSL returns the names as the subjectAltName extension that openssl takes.
func formatOpenSSL(names []string) string {
	entries := make([]string, len(names))
	for i, name := range names {
		entries[i] = "DNS:" + name
		if _, err := netip.ParseAddr(name); err == nil {
			entries[i] = "IP:" + name
		}
	}
	return "subjectAltName=" + strings.Join(entries, ",")
}
