package cloud

import (
	"cmp"
	"net"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// Settings are what every cloud's driver is told.
type Settings struct {
	APIKey  string
	BaseURL string
	Timing  Timing
}

// Timing holds the waits of a driver. The zero value suits the real services.
type Timing struct {
	Call   time.Duration // bounds one try of an ordinary call
	Slow   time.Duration // bounds one try of a call that makes or wipes a machine
	Settle time.Duration // how long reads may lag behind a create that was answered
	Grace  time.Duration // how long a create that was not answered may take to show
	Haste  int           // divides every pause between calls
}

func (t Timing) filled() Timing {
	return Timing{
		Call:   cmp.Or(t.Call, 15*time.Second),
		Slow:   cmp.Or(t.Slow, 2*time.Minute),
		Settle: cmp.Or(t.Settle, 20*time.Second),
		Grace:  cmp.Or(t.Grace, 5*time.Minute),
		Haste:  t.Haste,
	}
}

// Pause shortens a pause that suits the real service by Haste.
func (t Timing) Pause(real time.Duration) time.Duration { return real / time.Duration(max(t.Haste, 1)) }

// Poll is the clouds' provider.Traits.Poll.
func (t Timing) Poll(_ time.Duration, ready bool) time.Duration {
	if ready {
		return t.Pause(30 * time.Second)
	}
	return t.Pause(5 * time.Second)
}

// Service describes one cloud's API.
type Service struct {
	Name        string // as the vendor writes it
	Config      string // the public type that configures it
	Origin      string // the real service, without Prefix
	Prefix      string // starts every path; a base URL may have it or not
	URLVariable string
	Keys        KeySources
}

func (s Service) baseURL(given string) (string, error) {
	source := errs.Sprintf("%s", s.field("BaseURL"))
	if given == "" {
		source, given = errs.Plain(s.URLVariable), os.Getenv(s.URLVariable)
	}
	given = strings.TrimRight(cmp.Or(strings.TrimSpace(given), s.Origin), "/")
	parsed, err := url.Parse(given)
	// The value is not quoted, in case a key was pasted there.
	if err != nil || parsed.Hostname() == "" || parsed.User != nil || strings.ContainsAny(given, "?#") {
		return "", errs.Invalid("%s must be a plain address such as %s%s", source, s.Origin, s.Prefix)
	}
	loopback := parsed.Hostname() == "localhost" || net.ParseIP(parsed.Hostname()).IsLoopback()
	if parsed.Scheme != "https" && (parsed.Scheme != "http" || !loopback) {
		return "", errs.Invalid("%s must start with https://, or the key would travel in the clear", source)
	}
	return strings.TrimSuffix(given, s.Prefix) + s.Prefix, nil
}
