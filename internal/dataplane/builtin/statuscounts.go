package builtin

import (
	"strconv"
	"sync/atomic"
)

const (
	// statusClasses is the number of classes. Class 0 has the requests that got no response, and the others are 1xx to 5xx.
	statusClasses = 6
	exactStatuses = 44
)

// exactStatusList returns the statuses that have a series of their own. A backend may send any of 900 statuses, so the
// others are counted by their class. The most frequent statuses come first, because add searches from the start.
func exactStatusList() [exactStatuses]uint16 {
	return [...]uint16{
		200, 304, 204, 404, 302, 301, 308, 201, 206, 401, 403, 400, 429, 500, 502, 503, 504, 101, 202, 207, 303, 307,
		402, 405, 406, 408, 409, 410, 411, 412, 413, 414, 415, 416, 417, 421, 422, 426, 428, 431, 451, 501, 505, 507,
	}
}

// statusCounts counts a route's requests by status. Each request adds to only one counter.
type statusCounts struct {
	// exact is in the order of exactStatusList.
	exact [exactStatuses]atomic.Uint64
	// others has the remaining requests, by class.
	others [statusClasses]atomic.Uint64
}

func classOf(status int) int { return min(status/100, statusClasses-1) }

func classLabel(class int) string {
	return [statusClasses]string{"none", "1xx", "2xx", "3xx", "4xx", "5xx"}[class]
}

// add counts a request. The status is zero if the request got no response.
func (s *statusCounts) add(status int) {
	for i, listed := range exactStatusList() {
		if int(listed) == status {
			s.exact[i].Add(1)
			return
		}
	}
	s.others[classOf(status)].Add(1)
}

// byClass returns the number of requests in each class.
func (s *statusCounts) byClass() (counts [statusClasses]uint64) {
	for class := range counts {
		counts[class] = s.others[class].Load()
	}
	for i, status := range exactStatusList() {
		counts[classOf(int(status))] += s.exact[i].Load()
	}
	return counts
}

// byCode yields the label and the count of each status that was sent. A status that is not listed has its class as its label.
func (s *statusCounts) byCode(yield func(code string, count uint64) bool) {
	for i, status := range exactStatusList() {
		if count := s.exact[i].Load(); count > 0 && !yield(strconv.Itoa(int(status)), count) {
			return
		}
	}
	for class := 1; class < statusClasses; class++ {
		if count := s.others[class].Load(); count > 0 && !yield(classLabel(class), count) {
			return
		}
	}
}
