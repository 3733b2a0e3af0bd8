package dashboard

import (
	"crypto/subtle"
	"mime"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"strings"
)

const (
	maxBodySize  = 8 << 10
	maxQuerySize = 8 << 10
)

var securityHeaders = map[string]string{
	"Content-Security-Policy":      "default-src 'self'; object-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
	"Referrer-Policy":              "no-referrer", // the address holds the token
	"X-Content-Type-Options":       "nosniff",
	"X-Frame-Options":              "DENY",
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Cache-Control":                "no-store",
}

// ServeHTTP implements http.Handler.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, value := range securityHeaders {
		w.Header().Set(name, value)
	}
	token, rest, hasSlash := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	if status, reason := s.refusal(r, token, rest); status != 0 {
		http.Error(w, reason, status) // a person may be reading it
		return
	}
	if !hasSlash {
		// Relative, since a prefix may have been stripped, which http.Redirect would lose.
		w.Header().Set("Location", s.token+"/")
		w.WriteHeader(http.StatusTemporaryRedirect)
		return
	}
	inner := r.Clone(r.Context())
	inner.URL.Path, inner.URL.RawPath, inner.Body = "/"+rest, "", http.MaxBytesReader(w, r.Body, maxBodySize)
	s.routes.ServeHTTP(w, inner)
}

// refusal has the status 0 for a request that may go on. No reason quotes the request.
func (s *Server) refusal(r *http.Request, token, rest string) (status int, reason string) {
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead
	contentType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	switch {
	case !isLoopback(r.Host):
		return http.StatusForbidden, "the dashboard answers only to localhost, 127.0.0.1 and [::1]; from another computer, use ssh -L"
	case subtle.ConstantTimeCompare([]byte(token), []byte(s.token)) != 1:
		return http.StatusForbidden, "the address lacks the dashboard's token, which is new at each start; open the whole address that was printed"
	case !fromOwnOrigin(r, reads && rest == ""):
		return http.StatusForbidden, "the dashboard takes no request from another site"
	case !reads && r.Method != http.MethodPost:
		return http.StatusMethodNotAllowed, "the dashboard takes only GET and POST"
	case !reads && contentType != "application/json":
		return http.StatusUnsupportedMediaType, "a POST needs Content-Type: application/json"
	case len(r.URL.RawQuery) > maxQuerySize:
		return http.StatusRequestURITooLong, "the address is too long"
	case path.Clean("/"+rest) != "/"+rest: // ServeMux would redirect it to a path without the token
		return http.StatusNotFound, "the dashboard has no such address"
	}
	return 0, ""
}

// isLoopback takes any port, since ssh -L may change that. Any other name could be one that a site has pointed here.
func isLoopback(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	address, err := netip.ParseAddr(name)
	return strings.EqualFold(name, "localhost") || err == nil && address.IsLoopback()
}

// fromOwnOrigin lets a link on any site open the page, and nothing more. Another port of localhost is another site.
func fromOwnOrigin(r *http.Request, isPage bool) bool {
	for _, origin := range r.Header.Values("Origin") {
		if !strings.EqualFold(origin, "http://"+r.Host) && !strings.EqualFold(origin, "https://"+r.Host) {
			return false
		}
	}
	switch r.Header.Get("Sec-Fetch-Site") {
	case "", "none", "same-origin":
		return true
	}
	return isPage && r.Header.Get("Sec-Fetch-Mode") == "navigate" && r.Header.Get("Sec-Fetch-Dest") == "document"
}
