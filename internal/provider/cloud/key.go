package cloud

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

const (
	maxConfigBytes = 1 << 20
	maxKeyBytes    = 4096
)

// KeySources lists where a key is looked for, in order, after the config's field. The file of StoreKey comes before Files.
type KeySources struct {
	Variables []string
	Files     func() []string
	// Extract finds the key in a file, or gives "". Its error must not quote
	// the text. Nil takes the whole file.
	Extract func(text string) (string, error)
}

type apiKey struct {
	secret string
	source errs.Text
}

// field names a field of the service's public config.
func (s Service) field(name string) errs.Name { return errs.Name(s.Config + "." + name) }

func (s Service) findKey(given string) (apiKey, error) {
	if key, err := cleanKey(given, errs.Sprintf("%s", s.field("APIKey"))); key.secret != "" || err != nil {
		return key, err
	}
	for _, name := range s.Keys.Variables {
		if key, err := cleanKey(os.Getenv(name), errs.Plain(name)); key.secret != "" || err != nil {
			return key, err
		}
	}
	for _, path := range append([]string{s.keyFile()}, s.Keys.Files()...) {
		text, err := ReadConfig(path)
		if err == nil && s.Keys.Extract != nil && path != s.keyFile() {
			text, err = s.Keys.Extract(text)
		}
		if err != nil {
			return apiKey{}, errs.Errorf("%w: cannot read the %s key from %s: %w", errs.ErrAuth, s.Name, path, err).
				Hint("mend the file, or set %s", s.Keys.Variables[0])
		}
		if key, err := cleanKey(text, errs.Plain(path)); key.secret != "" || err != nil {
			return key, err
		}
	}
	return apiKey{}, errs.Errorf("%w: there is no %s key", errs.ErrAuth, s.Name).Hint("store one with {Client.Login}, or set %s or %s", s.Keys.Variables[0], s.field("APIKey"))
}

// cleanKey drops what gets pasted along with a key: space, quotes and the header's scheme.
func cleanKey(text string, source errs.Text) (apiKey, error) {
	words := strings.Fields(strings.Trim(text, "\ufeff\u00a0\u200b\"' \t\r\n"))
	if len(words) == 2 && (strings.EqualFold(words[0], "Bearer") || strings.EqualFold(words[0], "Token")) {
		words = words[1:]
	}
	key := strings.Join(words, " ")
	if len(key) > maxKeyBytes || strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return apiKey{}, errs.Errorf("%w: %s does not hold a key, which is one word of plain ASCII", errs.ErrAuth, source).Hint("copy it again")
	}
	return apiKey{secret: key, source: source}, nil
}

// InHome names a file in the user's home folder, or gives "" if there is no such folder.
func InHome(parts ...string) string {
	home, err := os.UserHomeDir()
	if err != nil {
		return ""
	}
	return filepath.Join(home, filepath.Join(parts...))
}

// ReadConfig reads a vendor's file as an editor or PowerShell saved it. A missing file is empty.
func ReadConfig(path string) (string, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	data, err := io.ReadAll(io.LimitReader(file, maxConfigBytes+1))
	if err = errors.Join(err, file.Close()); err != nil {
		return "", err
	}
	if len(data) > maxConfigBytes {
		return "", errors.New("it is larger than 1 MiB")
	}
	text := strings.ToValidUTF8(string(human.Decode(data)), "\ufffd")
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), nil
}
