package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/testenv/screen"
)

// A dashboard is `escrow ui` in a network of mocks.
type dashboard struct {
	*netWorld
	process            *harness.Process
	url, origin, token string
}

func (w *netWorld) startDashboard(flags ...string) *dashboard {
	d := &dashboard{netWorld: w, process: w.Start(w.Command("escrow", append([]string{"ui"}, flags...)...))}
	d.url = d.process.Expect("\n")
	d.origin, d.token, _ = strings.Cut(d.url, "/#token=")
	return d
}

// startOpeningDashboard also returns the arguments and the environment that a browser was started with.
func (w *netWorld) startOpeningDashboard() (d *dashboard, opened string) {
	w.Write("~/bin/xdg-open", "#!/bin/sh\n{ echo \"$@\"; env; } > ~/opening; mv ~/opening ~/opened\n")
	w.Sh("chmod +x ~/bin/xdg-open")
	w.Env = append(w.Env, "BROWSER=mock", "PATH="+w.Path("~/bin")+":"+strings.TrimSpace(w.Sh("echo $PATH").Stdout))
	d = w.startDashboard()
	w.Await("the browser", func() bool { return w.Exists("~/opened") })
	return d, w.Read("~/opened")
}

// startShell keeps a session live with a shell that runs what it is sent.
func (w *netWorld) startShell(flags ...string) *harness.Process {
	shell := w.Start(w.Command("escrow", append(append([]string{"run"}, flags...), "--", "sh")...))
	shell.Send("echo ready")
	shell.Expect("ready\n")
	return shell
}

// A page is a tab of Chromium. An uncaught exception or a breach of the content security policy fails the test.
type page struct {
	*dashboard
	ctx context.Context
}

func (d *dashboard) browse() *page {
	d.t.Helper()
	// Its sockets' paths must be short.
	temporary, err := os.MkdirTemp("", "chromium")
	d.must(err)
	d.t.Cleanup(func() { os.RemoveAll(temporary) })
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath("chromium"), chromedp.NoSandbox, chromedp.DisableGPU, chromedp.UserDataDir(temporary), chromedp.WindowSize(1280, 800),
		chromedp.NoInheritEnv, chromedp.Env(append(d.Env, "TMPDIR="+temporary)...),
		chromedp.ModifyCmdFunc(func(cmd *exec.Cmd) {
			// The user's browser has none of this process's capabilities.
			user := d.Command(cmd.Path, cmd.Args[1:]...)
			cmd.Path, cmd.Args, cmd.SysProcAttr = user.Path, user.Args, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		}))
	allocator, stopAllocator := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, _ := chromedp.NewContext(allocator)
	p, console, drained := &page{d, ctx}, chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(drained)
		for message, err := range console {
			if err != nil {
				return
			} else if message.IsException() || message.Source == "security" {
				d.t.Errorf("the browser says: %s at %s:%d", message, message.URL, message.Line+1)
			}
		}
	}()
	d.t.Cleanup(func() {
		_ = chromedp.Cancel(ctx) // stopping the allocator kills it otherwise
		stopAllocator()
		<-drained
	})
	p.do(chromedp.Navigate(d.url))
	p.see(".page", "")
	return p
}

func (p *page) do(actions ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, 2*screen.Patience)
	defer cancel()
	p.must(chromedp.Do(ctx, actions...))
}

func evaluate[T any](p *page, script string, args ...any) T {
	p.t.Helper()
	value, err := chromedp.Run(p.ctx, chromedp.Evaluate[T](fmt.Sprintf(script, args...), chromedp.EvalAwaitPromise))
	p.must(err)
	return value
}

// until waits for an expression to be true.
func (p *page) until(script string, args ...any) {
	p.t.Helper()
	script = fmt.Sprintf(script, args...)
	for deadline := time.Now().Add(screen.Patience); !evaluate[bool](p, "Boolean(%s)", script); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.t.Fatalf("waited in vain for %s, on:\n%s", script, evaluate[string](p, "document.body.innerText"))
		}
	}
}

// element is an expression for the first visible element that matches a selector and holds some text.
func element(selector, text string) string {
	return fmt.Sprintf("[...document.querySelectorAll(%q)].find(e => e.checkVisibility() && e.textContent.includes(%q))", selector, text)
}

func (p *page) see(selector, text string) {
	p.t.Helper()
	p.until("%s", element(selector, text))
}

func (p *page) seeNo(selector, text string) {
	p.t.Helper()
	p.until("!%s", element(selector, text))
}

// click uses the mouse, once the element is where a person could click it.
func (p *page) click(selector, text string) {
	p.t.Helper()
	p.until(`(e => {
		if (!e || e.disabled || e.ariaBusy) return false;
		e.scrollIntoView({block: "nearest"});
		const box = e.getBoundingClientRect();
		const hit = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
		if (!e.contains(hit)) return false;
		// In the same task, or the page could move between the aim and the click.
		e.focus();
		hit.dispatchEvent(new MouseEvent("click", {bubbles: true, cancelable: true, clientX: box.x + box.width / 2, clientY: box.y + box.height / 2}));
		return true;
	})(%s)`, element(selector, text))
}

// point clicks with the real mouse, for what listens to more than clicks.
func (p *page) point(selector string) {
	p.t.Helper()
	p.see(selector, "")
	middle := evaluate[[2]float64](p, "(box => [box.x + box.width / 2, box.y + box.height / 2])(%s.getBoundingClientRect())", element(selector, ""))
	p.do(chromedp.MouseClickXY(middle[0], middle[1]))
}

func (p *page) press(keys string) {
	p.t.Helper()
	p.do(chromedp.KeyEvent(keys))
}

func (p *page) enter(selector, text string) {
	p.t.Helper()
	p.click(selector, "")
	evaluate[bool](p, "document.activeElement.select(), true")
	_, err := chromedp.Call(p.ctx, input.InsertText, input.InsertTextParams{Text: text})
	p.must(err)
}

func (p *page) choose(name, value string) {
	p.t.Helper()
	p.see("select[name="+name+"]", "")
	evaluate[bool](p, `Object.assign(document.querySelector("select[name=%s]"), {value: %q}).dispatchEvent(new Event("change"))`, name, value)
}

// newDashboardWorld returns nil in the process that only starts the isolated one.
func newDashboardWorld(t *testing.T, tools ...string) *netWorld {
	t.Helper()
	return newNetWorld(t, append(tools, "chromium", "curl")...)
}
