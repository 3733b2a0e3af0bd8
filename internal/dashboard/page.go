package dashboard

import (
	"cmp"
	"embed"
	"net/http"
	"path"
	"strings"
)

//go:embed page
var page embed.FS

// contentTypes are all that is served. The system's own table may call a script plain text, as on Windows.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

func pageHandler() http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		name := cmp.Or(strings.TrimPrefix(r.URL.Path, "/"), "index.html")
		content, err := page.ReadFile("page/" + name)
		contentType, served := contentTypes[path.Ext(name)]
		if err != nil || !served {
			writeJSON(w, http.StatusNotFound, Failure{"the dashboard has no such address"})
			return
		}
		w.Header().Set("Content-Type", contentType)
		_, _ = w.Write(content) // the browser has gone
	}
}
