package osdc

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
)

const maxConfigFile = 1 << 20

var (
	regionName = regexp.MustCompile(`^[a-z]+(-[a-z]+)+-[0-9]+$`)
)

// Config is gpudev.OSDCConfig, and what a stand-in needs to replace.
type Config struct {
	GitHubUser, Environment, Region string
	TunnelURL                       string
	Prices                          map[string]float64

	AWS  *aws.Config // nil: the user's own
	Pace *Pace       // nil: LivePace
}

// settings are a Config completed from the CLI's file and variables.
type settings struct {
	githubUser string
	home       string // the region
	tunnelURL  string
	prices     map[string]money.Micros // by the server's name for a type
}

// cliFile is the gpu-dev CLI's config.json.
type cliFile struct {
	path        string
	GitHubUser  string `json:"github_user"`
	Environment string `json:"environment"`
	Region      string `json:"region"`
}

// Configured reports whether the gpu-dev CLI has a GitHub user.
func Configured() (bool, error) {
	file, err := readCLIFile()
	return err == nil && file.user() != "", err
}

func (f cliFile) user() string {
	return cmp.Or(strings.TrimSpace(f.GitHubUser), strings.TrimSpace(os.Getenv("GPU_DEV_GITHUB_USER")))
}

func readCLIFile() (cliFile, error) {
	home, err := os.UserHomeDir()
	if err != nil {
		return cliFile{}, nil // without a home there is no file
	}
	file := cliFile{path: filepath.Join(home, ".config", "gpu-dev", "config.json")}
	if err := file.read(); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
		return cliFile{}, errs.Invalid("%s: %w", file.path, err).Hint("repair the file, or remove it and run `gpu-dev config set github_user NAME`")
	}
	return file, nil
}

func (f *cliFile) read() error {
	handle, err := os.Open(f.path)
	if err != nil {
		return err
	}
	defer func() { _ = handle.Close() }()
	data, err := io.ReadAll(io.LimitReader(handle, maxConfigFile+1))
	if err != nil {
		return err
	}
	if len(data) > maxConfigFile {
		return errors.New("larger than 1 MiB")
	}
	data = human.Decode(data)
	if !bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) {
		return errors.New("not a JSON object")
	}
	err = json.Unmarshal(data, f)
	var syntax *json.SyntaxError
	var mistyped *json.UnmarshalTypeError
	switch {
	case errors.As(err, &syntax):
		return errs.Errorf("line %d: %w", 1+bytes.Count(data[:syntax.Offset], []byte("\n")), err)
	case errors.As(err, &mistyped):
		return errs.Errorf("%s must be a string", mistyped.Field)
	}
	return err
}

func (c Config) resolve() (settings, error) {
	var file cliFile
	var err error
	if c.GitHubUser == "" || c.Region+c.Environment == "" {
		if file, err = readCLIFile(); err != nil {
			return settings{}, err
		}
	}
	s := settings{
		githubUser: cmp.Or(c.GitHubUser, file.user()),
		tunnelURL:  strings.TrimRight(cmp.Or(c.TunnelURL, os.Getenv("GPUDEV_OSDC_TUNNEL_URL")), "/"),
		prices:     map[string]money.Micros{},
	}
	if s.githubUser != "" && !provider.GitHubUser.MatchString(s.githubUser) {
		return s, errs.Invalid("%.80q is no GitHub user name", s.githubUser).
			Hint("check github_user in %s, GPU_DEV_GITHUB_USER or {OSDCConfig.GitHubUser}", file.path)
	}
	if s.home, err = c.homeRegion(file); err != nil {
		return s, err
	}
	if !regionName.MatchString(s.home) {
		return s, errs.Invalid("%.80q is no AWS region", s.home).Hint("check region in %s, AWS_REGION or {OSDCConfig.Region}", file.path)
	}
	if u, err := url.Parse(s.tunnelURL); s.tunnelURL != "" && (err != nil || u.Host == "" || u.Scheme != "ws" && u.Scheme != "wss") {
		return s, errs.Invalid("GPUDEV_OSDC_TUNNEL_URL or {OSDCConfig.TunnelURL} is %.200q", s.tunnelURL).Hint("give a URL such as wss://ssh.example.com")
	}
	for name, dollars := range c.Prices {
		kind, found := typeNamed(name)
		if !found || !money.Valid(dollars) {
			return s, errs.Invalid("{OSDCConfig.Prices} gives %q the price %v", name, dollars).Hint("give dollars per GPU-hour for a type that OSDC has")
		}
		price := money.FromDollars(dollars)
		if other, twice := s.prices[kind.name]; twice && other != price {
			return s, errs.Invalid("{OSDCConfig.Prices} has two prices for %s", kind.name).Hint("keep one")
		}
		s.prices[kind.name] = price
	}
	return s, nil
}

// homeRegion follows the CLI, so that both see the same reservations.
func (c Config) homeRegion(file cliFile) (string, error) {
	if c.Environment != "" {
		region, err := regionOf(c.Environment, errs.Sprintf("{OSDCConfig.Environment}"))
		return cmp.Or(c.Region, region), err
	}
	fromAWS := cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"))
	switch named := os.Getenv("GPU_DEV_ENVIRONMENT"); {
	case c.Region != "":
		return c.Region, nil
	case fromAWS != "" && fromAWS != file.Region:
		return fromAWS, nil
	case named != "":
		return regionOf(named, errs.Plain("GPU_DEV_ENVIRONMENT"))
	case file.Region != "":
		return file.Region, nil
	}
	return regionOf(cmp.Or(file.Environment, "prod"), errs.Plain("environment in "+file.path))
}

func regionOf(environment string, source errs.Text) (string, error) {
	switch environment {
	case "prod":
		return prodRegion, nil
	case "prod-east1":
		return spotRegion, nil
	case "staging", "test":
		return stagingRegion, nil
	}
	return "", errs.Invalid("%s is %.80q", source, environment).Hint("use prod, prod-east1 or staging")
}
