// Package generate writes the files that start `berth run` with its host: a systemd unit, or a static pod.
package generate

import (
	_ "embed"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"github.com/berth-lb/berth/internal/standalone"
)

var (
	//go:embed berth.service.tmpl
	unitTemplate string
	//go:embed berth.yaml.tmpl
	podTemplate string
)

// Unit is a systemd unit that starts the program with these options.
func Unit(program string, options standalone.Options) (string, error) {
	if err := checkPath("--program", program); err != nil {
		return "", err
	}
	return render(unitTemplate, program, options)
}

// Pod is a static pod's manifest that runs the image with these options.
func Pod(image string, options standalone.Options) (string, error) {
	if !regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:/@-]*[A-Za-z0-9]$`).MatchString(image) {
		return "", fmt.Errorf("--image %q is not an image's name; write one such as registry.example.com/berth:1.0", image)
	}
	for _, m := range mountsOf(options) {
		if m.Path == "/" || within("/usr/bin", m.Path) {
			return "", fmt.Errorf("mounting %s would hide the pod's own program; keep Berth's files in a folder of their own, such as /etc/berth", m.Path)
		}
	}
	return render(podTemplate, image, options)
}

func render(text, program string, options standalone.Options) (string, error) {
	args, err := argsOf(options)
	if err != nil {
		return "", err
	}
	var out strings.Builder
	err = template.Must(template.New("").Parse(text)).Execute(&out, struct {
		Program string
		Args    []string
		Mounts  []mount
	}{program, args, mountsOf(options)})
	return out.String(), err
}

// argsOf gives the flags of `berth run`, none of which needs quoting in a unit or in YAML.
func argsOf(options standalone.Options) ([]string, error) {
	if err := options.Group.Validate(); err != nil {
		return nil, err
	}
	type pathFlag struct{ name, value string }
	var paths []pathFlag
	for _, file := range options.Paths {
		paths = append(paths, pathFlag{"--filename", file})
	}
	paths = append(paths, pathFlag{"--state-dir", options.StateDir})
	if options.Group.KeyFile != "" {
		paths = append(paths, pathFlag{"--key-file", options.Group.KeyFile})
	}
	var args []string
	for _, flag := range paths {
		if err := checkPath(flag.name, flag.value); err != nil {
			return nil, err
		}
		args = append(args, flag.name+"="+path.Clean(flag.value))
	}
	for _, peer := range options.Group.Peers {
		args = append(args, "--peer="+peer.String())
	}
	if port := options.Group.Port; len(options.Group.Peers) > 0 && port != standalone.DefaultHeartbeatPort {
		args = append(args, "--heartbeat-port="+strconv.Itoa(int(port)))
	}
	if options.SharePorts {
		args = append(args, "--share-ports")
	}
	return args, nil
}

// checkPath refuses what systemd or the kubelet would expand, and what a power cut would lose.
func checkPath(flag, value string) error {
	if !regexp.MustCompile(`^/[A-Za-z0-9._+@/-]*$`).MatchString(value) {
		return fmt.Errorf("%s %q cannot be used at boot; give an absolute path of letters, digits and . _ + @ -", flag, value)
	}
	for _, volatile := range []string{"/run", "/var/run", "/dev/shm"} {
		if within(path.Clean(value), volatile) {
			return fmt.Errorf("%s %s is under %s, which is empty after a power cut; choose a path on disk", flag, value, volatile)
		}
	}
	return nil
}

func within(inner, outer string) bool { return inner == outer || strings.HasPrefix(inner, outer+"/") }

// mount is a path of the host that the pod sees under the same name.
type mount struct {
	Name, Path, Type string
	ReadOnly         bool
}

func mountsOf(options standalone.Options) []mount {
	mounts := []mount{{Name: "state", Path: path.Clean(options.StateDir), Type: "DirectoryOrCreate"}}
	add := func(name, at, kind string) {
		if !slices.ContainsFunc(mounts, func(m mount) bool { return within(at, m.Path) }) {
			mounts = append(mounts, mount{Name: name, Path: at, Type: kind, ReadOnly: true})
		}
	}
	for i, file := range options.Paths {
		// A file that is mounted alone stays as it was when an editor replaces it.
		if file = path.Clean(file); slices.Contains([]string{".yaml", ".yml", ".json"}, path.Ext(file)) {
			file = path.Dir(file)
		}
		add("manifests-"+strconv.Itoa(i+1), file, "Directory")
	}
	if key := options.Group.KeyFile; key != "" {
		add("key", path.Clean(key), "File")
	}
	return mounts
}
