//go:build e2e && verify

package clients

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/berth-lb/berth/test/browser"
)

// These tests use the dashboard of `berth run` as a reader does: with the filter, the keyboard and windows of several sizes.

const (
	firstRoute = `document.querySelector('.route').textContent`
	freshness  = `document.getElementById('freshness').textContent`
)

func awaitRefresh(b *browser.Tab) { b.Await(freshness + ` !== ` + b.Eval(freshness)) }

func TestDashboardFilterFindsRoutesWithTheirCauses(t *testing.T) {
	t.Parallel()
	var pods []int
	for range 12 {
		pods = append(pods, startServer(t, answering(200)))
	}
	slices.Sort(pods) // The page lists endpoints by address, so store-11 is the last, and is folded away.
	r := startBerthRun(t, serviceAt("store", pods...)+serviceAt("cart", pods[0])+serviceAt("dead", freePort())+
		ingressTo("root", "shop.test", "/", "store")+ingressTo("cart", "shop.test", "/cart", "cart")+
		ingressTo("cartoons", "shop.test", "/cartoons", "cart")+ingressTo("wild", "*.apps.test", "/", "cart")+
		ingressTo("other", "myshop.test", "/", "dead")+ingressTo("mistake", "broken.test", "/", "stroe"))
	b := browser.Open(t, r.link)
	b.Await(browser.RouteIs("myshop.test/", "failing"))
	b.Expect(`!` + browser.Shows("document.body", "store-11"))
	for _, c := range []struct {
		filter, first string
		routes        int
		shown         []string
	}{
		{"broken.test", "broken.test/", 1, []string{"ServiceNotFound", "stroe", "Remedy"}},
		{"myshop.test", "myshop.test/", 1, []string{"connection refused", "Remedy"}},
		// The failing myshop.test also contains this text, but the exact matches come first.
		{"shop.test", "shop.test/cart", 4, nil},
		{fmt.Sprintf("http://Shop.test:%d/cart/7?next=/#top", r.port), "shop.test/cart", 2, nil},
		{"https://shop.test/cartoons", "shop.test/cartoons", 2, nil},
		{"https://shop.test", "shop.test/", 1, nil},
		{"shop.test/about", "shop.test/", 1, nil},
		{"https://one.apps.test/x", "*.apps.test/", 1, nil},
		{"http://broken.test/index.html", "broken.test/", 1, []string{"ServiceNotFound"}},
		{"store-11", "shop.test/", 1, []string{fmt.Sprintf("127.0.0.1:%d store-11", pods[11])}},
		{"store-1", "shop.test/", 1, []string{"store-1 ", "store-10", "store-11"}},
	} {
		b.Eval(`document.getElementById('filter').focus(); document.getElementById('filter').select()`)
		b.Paste(c.filter)
		t.Log("filter:", c.filter)
		b.Expect(firstRoute + " === " + browser.Quote(c.first) + " && " + browser.Count(".route", c.routes))
		b.Expect(browser.Shows("document.body", c.shown...))
	}
	b.Expect(`document.querySelector('.endpoint').textContent.includes('store-1ready')`)
}

func TestDashboardKeepsTheFocusWhereShowMoreWas(t *testing.T) {
	t.Parallel()
	manifests := serviceAt("store", startServer(t, answering(200)))
	for i := range 120 {
		manifests += ingressTo(fmt.Sprintf("app%03d", i), fmt.Sprintf("app%03d.test", i), "/", "store")
	}
	r := startBerthRun(t, manifests)
	r.keepAsking("app008.test", "/", steadily)
	b := browser.Open(t, r.link)
	b.AwaitText("120 routes all healthy")
	// The first press leaves a button further down, and the second leaves none.
	for _, next := range []string{"app008.test/", "app108.test/"} {
		b.Eval(`document.querySelector('.body > button').focus()`)
		const top = `document.activeElement.getBoundingClientRect().top`
		inPlace := fmt.Sprintf(`document.activeElement === %s && Math.abs(%s - %s) < 10`, browser.Route(next), top, b.Eval(top))
		b.Press("Enter", "\r", 13)
		b.Expect(inPlace)
		awaitRefresh(b)
		b.Expect(`document.activeElement === ` + browser.Route(next))
	}
}

// startShop serves a small shop with traffic that rises and falls. The returned function stops the pod of its checkout.
func startShop(t *testing.T) (r *berthRun, stopCheckout func()) {
	pod := func(latency time.Duration) int {
		return startServer(t, func(http.ResponseWriter, *http.Request) { time.Sleep(latency/2 + rand.N(latency)) })
	}
	socket := listen()
	checkout := &http.Server{Handler: answering(200), ReadHeaderTimeout: waitLimit}
	stopped := make(chan error, 1)
	go func() { stopped <- checkout.Serve(socket) }()
	t.Cleanup(func() {
		_ = checkout.Close()
		<-stopped
	})
	r = startBerthRun(t,
		ingressTo("store", "shop.example.com", "/", "store")+
			serviceAt("store", pod(4*time.Millisecond), pod(4*time.Millisecond), pod(4*time.Millisecond))+
			ingressTo("checkout", "shop.example.com", "/checkout", "checkout")+serviceAt("checkout", portOf(socket))+
			ingressTo("api", "api.example.com", "/v1", "api")+serviceAt("api", pod(15*time.Millisecond))+
			canaryTo("api-next", "api.example.com", "/v1", "api-next", 10)+serviceAt("api-next", pod(15*time.Millisecond))+
			ingressTo("www", "www.example.com", "/", "store", "permanent-redirect: 'https://shop.example.com'"))
	began := time.Now()
	waves := func(mean, period time.Duration) func() time.Duration {
		return func() time.Duration {
			return time.Duration(float64(mean) / (1 + 0.45*math.Sin(2*math.Pi*float64(time.Since(began))/float64(period))))
		}
	}
	r.keepAsking("shop.example.com", "/", waves(20*time.Millisecond, 200*time.Second))
	r.keepAsking("shop.example.com", "/checkout", waves(200*time.Millisecond, 170*time.Second))
	r.keepAsking("api.example.com", "/v1", waves(50*time.Millisecond, 110*time.Second))
	r.keepAsking("www.example.com", "/", waves(600*time.Millisecond, 260*time.Second))
	return r, func() { _ = checkout.Close() }
}

// This test also makes the picture in the manual. With FULL_GRAPHS set, it lets the graphs fill for five minutes.
func TestDashboardFitsEveryWindow(t *testing.T) {
	t.Parallel()
	r, stopCheckout := startShop(t)
	var beforeFault, afterFault time.Duration
	if os.Getenv("FULL_GRAPHS") != "" {
		beforeFault, afterFault = 4*time.Minute, time.Minute
	}
	time.Sleep(beforeFault)
	stopCheckout()
	time.Sleep(afterFault)
	b := browser.Open(t, r.link)
	b.Await(browser.RouteIs("shop.example.com/checkout", "failing", "connection refused") + " && " + browser.Count(".row .graph", 4))
	b.Expect(browser.RouteIs("api.example.com/v1", "healthy", "90% shop/api:80", "10% shop/api-next:80", "0% errors"))

	for _, width := range []int{1440, 1280, 1024, 390} {
		b.Resize(width, 500)
		// Nothing reaches out of the window or out of its box, and nothing scrolls sideways.
		b.Expect(`document.documentElement.scrollWidth <= innerWidth && [...document.querySelectorAll('main :not(svg *)')].every(e =>
			e.getBoundingClientRect().right <= Math.min(innerWidth, e.closest('.node, .card')?.getBoundingClientRect().right ?? innerWidth) &&
			(e.scrollWidth <= e.clientWidth + 1 || getComputedStyle(e).display === 'inline'))`)
		for _, scheme := range []string{"dark", "light"} {
			b.SetColorScheme(scheme)
			b.SaveScreenshot(fmt.Sprint(scheme, "-", width))
		}
	}
	b.Eval(`scrollTo(0, 700); getSelection().selectAllChildren(document.querySelector('.route'))`)
	awaitRefresh(b)
	b.Expect(`scrollY === 700 && String(getSelection()) === 'shop.example.com/checkout'`)
}
