//go:build unix

// Package browser drives a headless Chromium, for the tests in test/clients and test/e2e.
package browser

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// These limits only turn a hang into a failure.
const (
	lifeLimit = 10 * time.Minute
	waitLimit = time.Minute
)

// Command returns a headless Chromium with an empty profile. It is killed with its children when the context ends.
func Command(ctx context.Context, t *testing.T, args ...string) *exec.Cmd {
	common := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--user-data-dir=" + t.TempDir(),
	}
	if os.Geteuid() == 0 {
		common = append(common, "--no-sandbox")
	}
	command := exec.CommandContext(ctx, "chromium", append(common, args...)...)
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	return command
}

// Tab is a page of Chromium, driven by the DevTools protocol over pipes.
type Tab struct {
	t        *testing.T
	commands *os.File
	replies  *bufio.Reader
	session  string
	lastID   int
	// requested has the URL of each request, and complaints each exception and each breach of the page's policy.
	requested, complaints []string
}

// Open shows a page in a new browser, which can reach only that page's server.
// When the test ends, it fails if the page has thrown an exception, broken its policy, or asked for a URL outside the link.
func Open(t *testing.T, link string) *Tab {
	b := &Tab{t: t}
	parsed, err := url.Parse(link)
	b.check(err)
	theirCommands, commands, err := os.Pipe()
	b.check(err)
	replies, theirReplies, err := os.Pipe()
	b.check(err)
	ctx, cancel := context.WithTimeout(t.Context(), lifeLimit)
	t.Cleanup(cancel)
	// Every other request goes to a proxy whose name has no address.
	command := Command(ctx, t, "--hide-scrollbars", "--remote-debugging-pipe",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--proxy-server=nowhere.invalid:1",
		"--proxy-bypass-list=<-loopback>;http://"+parsed.Host)
	command.ExtraFiles = []*os.File{theirCommands, theirReplies}
	b.check(command.Start())
	b.check(theirCommands.Close())
	b.check(theirReplies.Close())
	t.Cleanup(func() {
		_ = command.Wait()
		_ = commands.Close()
		_ = replies.Close()
		b.expectGoodConduct(link)
	})
	b.commands, b.replies = commands, bufio.NewReader(replies)
	target := b.call("Target.createTarget", `{"url":"about:blank"}`).TargetID
	b.session = b.call("Target.attachToTarget", fmt.Sprintf(`{"targetId":%q,"flatten":true}`, target)).SessionID
	for _, domain := range []string{"Network", "Runtime", "Log"} {
		b.call(domain+".enable", `{}`)
	}
	b.Resize(1360, 1030)
	b.call("Page.navigate", fmt.Sprintf(`{"url":%q}`, link))
	return b
}

func (b *Tab) check(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *Tab) expectGoodConduct(link string) {
	if len(b.requested) == 0 || len(b.complaints) > 0 {
		b.t.Errorf("%d requests, and complaints: %s", len(b.requested), b.complaints)
	}
	for _, requested := range b.requested {
		if !strings.HasPrefix(requested, link) {
			b.t.Errorf("the page asked for %s", requested)
		}
	}
}

type devToolsResult struct {
	TargetID, SessionID string
	Data                []byte
	Result              struct{ Value json.RawMessage }
}

func (b *Tab) call(method, params string) devToolsResult {
	b.t.Helper()
	b.lastID++
	session := ""
	if b.session != "" {
		session = fmt.Sprintf(`,"sessionId":%q`, b.session)
	}
	_, err := fmt.Fprintf(b.commands, `{"id":%d,"method":%q,"params":%s%s}`+"\x00", b.lastID, method, params, session)
	b.check(err)
	for {
		line, err := b.replies.ReadBytes(0)
		b.check(err)
		var message struct {
			ID     int
			Method string
			Params struct {
				Request struct{ URL string }
				Entry   struct{ Source string }
			}
			Result devToolsResult
			Error  json.RawMessage
		}
		b.check(json.Unmarshal(line[:len(line)-1], &message))
		switch {
		case message.Error != nil:
			b.t.Fatalf("%s: %s", method, message.Error)
		case message.ID == b.lastID:
			return message.Result
		case message.Method == "Network.requestWillBeSent":
			b.requested = append(b.requested, message.Params.Request.URL)
		case message.Method == "Runtime.exceptionThrown", message.Params.Entry.Source == "security":
			b.complaints = append(b.complaints, string(line))
		}
	}
}

// Quote returns a text as a string of JavaScript.
func Quote(text string) string {
	quoted, _ := json.Marshal(text) // Marshal accepts any string.
	return string(quoted)
}

// Eval returns an expression's value as JSON. It returns "" if the value is undefined, or the expression throws.
func (b *Tab) Eval(expression string) string {
	b.t.Helper()
	return string(b.call("Runtime.evaluate", `{"returnByValue":true,"awaitPromise":true,"expression":`+Quote(expression)+`}`).Result.Value)
}

// Expect fails the test unless a condition is true now.
func (b *Tab) Expect(condition string) {
	b.t.Helper()
	if b.Eval(condition) != "true" {
		b.fail("not true: " + condition)
	}
}

// Await waits until a condition is true.
func (b *Tab) Await(condition string) {
	b.t.Helper()
	for deadline := time.Now().Add(waitLimit); b.Eval(condition) != "true"; time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.fail("never true: " + condition)
		}
	}
}

func (b *Tab) fail(why string) {
	b.t.Helper()
	b.t.Fatalf("%s\ncomplaints: %s\npage: %.5000s", why, b.complaints, b.Eval("document.body.innerText"))
}

// AwaitText waits until the page shows all the texts at once.
func (b *Tab) AwaitText(texts ...string) {
	b.t.Helper()
	b.Await(Shows("document.body", texts...))
}

// Shows returns the condition that an element, given as an expression, shows all the texts. Any white space counts as one space.
func Shows(element string, texts ...string) string {
	var quoted []string
	for _, text := range texts {
		quoted = append(quoted, Quote(text))
	}
	return fmt.Sprintf(`[%s].every(text => %s.innerText.replace(/\s+/g, ' ').includes(text))`, strings.Join(quoted, ", "), element)
}

// Press presses and releases a key. The text is what the key types, and the code is its virtual key code.
func (b *Tab) Press(key, text string, code int) {
	for _, kind := range []string{"keyDown", "keyUp"} {
		b.call("Input.dispatchKeyEvent", fmt.Sprintf(`{"type":%q,"key":%q,"text":%q,"windowsVirtualKeyCode":%d}`, kind, key, text, code))
	}
}

// Paste inserts a text into the focused element.
func (b *Tab) Paste(text string) { b.call("Input.insertText", `{"text":`+Quote(text)+`}`) }

// Resize sets the size of the window, and waits until the page has been drawn at that size.
func (b *Tab) Resize(width, height int) {
	b.call("Emulation.setDeviceMetricsOverride", fmt.Sprintf(`{"width":%d,"height":%d,"deviceScaleFactor":1,"mobile":false}`, width, height))
	b.Eval(`new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)))`)
}

// SetColorScheme tells the page that the user prefers "light" or "dark".
func (b *Tab) SetColorScheme(scheme string) {
	b.call("Emulation.setEmulatedMedia", fmt.Sprintf(`{"features":[{"name":"prefers-color-scheme","value":%q}]}`, scheme))
}

// SaveScreenshot writes NAME.png, with the whole page, into the folder that SCREENSHOTS names. It does nothing if that is not set.
func (b *Tab) SaveScreenshot(name string) {
	b.t.Helper()
	if folder := os.Getenv("SCREENSHOTS"); folder != "" {
		whole := b.Eval(`({x: 0, y: 0, width: innerWidth, height: document.body.scrollHeight, scale: 1})`)
		picture := b.call("Page.captureScreenshot", `{"captureBeyondViewport":true,"clip":`+whole+`}`).Data
		b.check(os.WriteFile(filepath.Join(folder, name+".png"), picture, 0o600))
	}
}
