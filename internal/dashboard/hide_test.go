package dashboard

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCredentialsInURLsAreHidden(t *testing.T) {
	for text, want := range map[string]string{
		"postgres://me:swordfish@db/x":                    "postgres://me:*********@db/x",
		"redis://:sword@fish@db":                          "redis://:**********@db",
		"https://0123456789abcdefghij@host/a.git":         "https://********************@host/a.git",
		"https://0123456789abcdefghij:x-oauth@host/a.git": "https://****************************@host/a.git",
		"https://host/o?a=1&X-Amz-Signature=abc&b=2":      "https://host/o?a=1&X-Amz-Signature=***&b=2",
		"ssh://git@host:22/a@b":                           "ssh://git@host:22/a@b",
		`{"at":"http://host:80","by":"me@host"}`:          `{"at":"http://host:80","by":"me@host"}`,
	} {
		assert.Equal(t, want, hider{}.text(nil, text))
	}
}
