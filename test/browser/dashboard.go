//go:build unix

package browser

import "fmt"

// This file finds things on Berth's dashboard. Its functions return expressions for a Tab.

// Route returns the row of the dashboard's route with a title.
func Route(title string) string {
	return fmt.Sprintf(`[...document.querySelectorAll('.route')].find(e => e.textContent === %s).closest('.row')`, Quote(title))
}

// RouteIs returns the condition that a route is shown with a health, such as "failing", and that its row shows the texts.
func RouteIs(title, health string, texts ...string) string {
	return fmt.Sprintf(`%s.querySelector('.mark').textContent === %s && %s`, Route(title), Quote(health), Shows(Route(title), texts...))
}

// Count returns the condition that the page has n elements that match a selector.
func Count(selector string, n int) string {
	return fmt.Sprintf(`document.querySelectorAll(%s).length === %d`, Quote(selector), n)
}
