//go:build e2e

package clients

import (
	"bufio"
	"encoding/json"
	"fmt"
	neturl "net/url"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"
)

// chromium is headless, with an empty profile. It is killed with its children when the test ends.
func chromium(t *testing.T, args ...string) *exec.Cmd {
	common := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--user-data-dir=" + t.TempDir(),
	}
	if os.Geteuid() == 0 {
		common = append(common, "--no-sandbox")
	}
	browser := exec.CommandContext(timeoutContext(t), "chromium", append(common, args...)...)
	browser.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	browser.Cancel = func() error { return syscall.Kill(-browser.Process.Pid, syscall.SIGKILL) }
	return browser
}

// tab is a page of Chromium, driven by the DevTools protocol over pipes.
type tab struct {
	t        *testing.T
	commands *os.File
	replies  *bufio.Reader
	session  string
	lastID   int
	// requested has the URL of each request, and complaints each exception and each breach of the page's policy.
	requested, complaints []string
}

// openTab lets the browser reach one server and nothing else: every other request goes to a proxy whose name has no address.
func openTab(t *testing.T, url string) *tab {
	theirCommands, commands, err := os.Pipe()
	check(t, err)
	replies, theirReplies, err := os.Pipe()
	check(t, err)
	browser := chromium(t, "--hide-scrollbars", "--remote-debugging-pipe",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--proxy-server=nowhere.invalid:1",
		"--proxy-bypass-list=<-loopback>;"+"http://"+must(neturl.Parse(url)).Host)
	browser.ExtraFiles = []*os.File{theirCommands, theirReplies}
	check(t, browser.Start())
	theirCommands.Close()
	theirReplies.Close()
	t.Cleanup(func() {
		_ = browser.Wait()
		commands.Close()
		replies.Close()
	})
	b := &tab{t: t, commands: commands, replies: bufio.NewReader(replies)}
	target := b.call("Target.createTarget", `{"url":"about:blank"}`).TargetID
	b.session = b.call("Target.attachToTarget", fmt.Sprintf(`{"targetId":%q,"flatten":true}`, target)).SessionID
	for _, domain := range []string{"Network", "Runtime", "Log"} {
		b.call(domain+".enable", `{}`)
	}
	b.call("Emulation.setDeviceMetricsOverride", `{"width":1360,"height":1030,"deviceScaleFactor":1,"mobile":false}`)
	b.call("Page.navigate", fmt.Sprintf(`{"url":%q}`, url))
	return b
}

type devToolsResult struct {
	TargetID, SessionID string
	Data                []byte
	Result              struct{ Value json.RawMessage }
}

func (b *tab) call(method, params string) devToolsResult {
	b.t.Helper()
	b.lastID++
	session := ""
	if b.session != "" {
		session = fmt.Sprintf(`,"sessionId":%q`, b.session)
	}
	must(fmt.Fprintf(b.commands, `{"id":%d,"method":%q,"params":%s%s}`+"\x00", b.lastID, method, params, session))
	for {
		line, err := b.replies.ReadBytes(0)
		check(b.t, err)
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
		check(b.t, json.Unmarshal(line[:len(line)-1], &message))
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

// eval gives an expression's value as JSON.
func (b *tab) eval(expression string) string {
	b.t.Helper()
	return string(b.call("Runtime.evaluate", `{"returnByValue":true,"expression":`+string(must(json.Marshal(expression)))+`}`).Result.Value)
}

func (b *tab) await(condition string) {
	b.t.Helper()
	for deadline := time.Now().Add(waitLimit / 4); b.eval(condition) != "true"; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("never true: %s\ncomplaints: %s\npage: %.3000s", condition, b.complaints, b.eval("document.body.innerText"))
		}
	}
}

func (b *tab) awaitText(texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.await(`document.body.innerText.includes(` + string(must(json.Marshal(text))) + `)`)
	}
}

func (b *tab) press(key, text string, code int) {
	for _, kind := range []string{"keyDown", "keyUp"} {
		b.call("Input.dispatchKeyEvent", fmt.Sprintf(`{"type":%q,"key":%q,"text":%q,"windowsVirtualKeyCode":%d}`, kind, key, text, code))
	}
}
