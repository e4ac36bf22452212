package cli

import (
	"bytes"
	"errors"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/test/nameserver"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){
		"berth": func() { os.Exit(Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) },
	})
}

func TestScripts(t *testing.T) { runScripts(t, "testdata") }

// runScripts runs the test scripts of a folder in parallel, with extra variables such as "KUBECONFIG=path".
func runScripts(t *testing.T, dir string, variables ...string) {
	examples, err := filepath.Abs("../../examples")
	if err != nil {
		t.Fatal(err)
	}
	testscript.Run(t, testscript.Params{
		Dir:           dir,
		UpdateScripts: os.Getenv("UPDATE_GOLDEN") != "",
		Setup: func(env *testscript.Env) error {
			env.Setenv("EXAMPLES", examples)
			env.Vars = append(env.Vars, variables...)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "await": await},
	})
}

// exits is the script command "exits CODE ARGS...", which runs berth and checks its exit code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	code := 0
	if err := ts.Exec("berth", args[1:]...); err != nil {
		exit, ran := errors.AsType[*exec.ExitError](err)
		if !ran {
			ts.Fatalf("%v", err)
		}
		code = exit.ExitCode()
	}
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit code %d, want %s", code, args[0])
	}
}

// await is the script command "await FILE REGEXP", which waits for a background command to write matching text.
func await(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile(args[1])
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		content, _ := os.ReadFile(ts.MkAbs(args[0]))
		if pattern.Match(content) {
			return
		}
		if time.Now().After(deadline) {
			ts.Fatalf("no %s in:\n%s", pattern, content)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// expectBerth runs berth in this process. It checks the exit code, and matches both output streams against the
// pattern.
func expectBerth(t *testing.T, code int, pattern string, args ...string) {
	t.Helper()
	var out bytes.Buffer
	if got := Main(args, nil, &out, &out); got != code || !regexp.MustCompile("(?s)"+pattern).Match(out.Bytes()) {
		t.Errorf("berth %v: exit code %d, want %d and %s in:\n%s", args, got, code, pattern, &out)
	}
}

// resolvingTo starts a DNS server that answers every name with one address.
func resolvingTo(t *testing.T, address string) string {
	return nameserver.Start(t, func(string) netip.Addr { return netip.MustParseAddr(address) })
}

// createAll creates each object of the manifests, and then writes the status that its manifest has.
func createAll(t *testing.T, api client.Client, manifests string) {
	t.Helper()
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifests)); ; {
		var object unstructured.Unstructured
		err := decoder.Decode(&object)
		if errors.Is(err, io.EOF) {
			return
		}
		must(t, err)
		status := object.Object["status"]
		must(t, api.Create(t.Context(), &object))
		if status != nil {
			object.Object["status"] = status
			must(t, api.Status().Update(t.Context(), &object))
		}
	}
}
