// Package hotaisletest is a stand-in for Hot Aisle, with its faults. Its VMs are real machines.
package hotaisletest

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest"
	"github.com/gpudev-go/gpudev/internal/provider/hotaisle"
)

const urlVariable = "GPUDEV_HOTAISLE_URL"

// Team is the team that has the VMs.
const Team = "research"

// Routes that tests often name.
const (
	Create    = "POST /api/teams/{team}/virtual_machines/"
	List      = "GET /api/teams/{team}/virtual_machines/"
	Describe  = "PATCH /api/teams/{team}/virtual_machines/{vm}/"
	Delete    = "DELETE /api/teams/{team}/virtual_machines/{vm}/"
	AddSSHKey = "POST /api/user/ssh_keys/"
	MintKey   = "POST /api/user/api_keys/"
)

// Description is Hot Aisle's published API. What it lacks concerns only replies.
var Description = cloudtest.Description{
	File: "hotaisle.swagger.json",
	Path: func(path string) string { return strings.TrimPrefix(path, "/api") },
}

// Behaviour is what a test may change.
type Behaviour struct {
	Scheme     string // the one that the Authorization header must have
	Roles      []string
	NotOwner   bool // the key may add neither SSH keys nor API keys
	DeadKeys   bool // the keys that it makes are refused
	Teammate   bool // another member has the user role and an SSH key
	OtherTeams []string
	MaxVMs     int
	SoldOut    bool // though the list of sizes says otherwise
	NoCredit   bool
	Duds       int // so many of the next VMs never start
	// Provisioning is how long after the create call a VM appears, even if its caller has gone.
	Provisioning time.Duration
	Programs     map[string]string // on each new VM
}

// APIKey is a key that was made through the API.
type APIKey struct {
	Label    string `json:"label"`
	Prefix   string `json:"prefix"`
	UserRole string `json:"user_role"`
	Teams    []struct {
		Team  string   `json:"team"`
		Roles []string `json:"roles"`
	} `json:"teams"`
	token string
}

// Cloud is a running stand-in.
type Cloud struct {
	*cloudtest.Server
	behaviour Behaviour
	vms       []*vm
	sshKeys   []ssh.PublicKey
	apiKeys   []APIKey
}

// New starts a stand-in, which stops with the test.
func New(t testing.TB) *Cloud {
	t.Helper()
	c := &Cloud{
		Server:    cloudtest.NewServer(t, Description, refuse(http.StatusTooManyRequests, "Too Many Requests")),
		behaviour: Behaviour{Scheme: "Token", Roles: []string{"operator", "user"}, MaxVMs: 32},
	}
	const vms = "/api/teams/{team}/virtual_machines/"
	for route, handler := range map[string]func(cloudtest.Request) cloudtest.Response{
		"GET /api/teams/": c.listTeams,
		"GET /api/teams/{team}/balance/": func(cloudtest.Request) cloudtest.Response {
			return cloudtest.OK(cloudtest.Object{"available_balance": 2050, "hourly_rate": 299.5})
		},
		"GET " + vms + "available/":  listSizes,
		Create:                       c.create,
		List:                         c.list,
		"GET " + vms + "{vm}/":       c.withVM(getVM),
		"GET " + vms + "{vm}/state/": c.withVM(getState),
		Describe:                     c.withVM(describe),
		Delete:                       c.withVM(c.delete),
		AddSSHKey:                    c.addSSHKey,
		"GET /api/user/ssh_keys/":    c.listSSHKeys,
		MintKey:                      c.mintKey,
		"GET /api/user/api_keys/":    func(cloudtest.Request) cloudtest.Response { return cloudtest.OK(orNull(c.apiKeys)) },

		"DELETE /api/user/api_keys/{prefix}/": c.revokeKey,
	} {
		c.Handle(route, func(r cloudtest.Request) cloudtest.Response {
			minted := slices.ContainsFunc(c.apiKeys, func(key APIKey) bool { return key.token == r.Key })
			switch team := r.PathValue("team"); {
			case r.Scheme != c.behaviour.Scheme || r.Key != c.Key && (!minted || c.behaviour.DeadKeys):
				return refuse(http.StatusUnauthorized, "Unauthorized")
			case team != "" && team != Team:
				return c.otherTeam(r)
			case (minted || c.behaviour.NotOwner) && r.Method != http.MethodGet && strings.HasPrefix(r.URL.Path, "/api/user/"):
				return refuse(http.StatusForbidden, "Forbidden")
			}
			return handler(r)
		})
	}
	return c
}

// Provider leads to this stand-in, with short waits. Convert it to a gpudev.Provider.
func (c *Cloud) Provider(keyOnMachine bool) provider.Handle {
	return hotaisle.New(hotaisle.Config{Settings: c.Settings(), Team: Team, KeyOnMachine: keyOnMachine, NoWatchdog: !keyOnMachine})
}

// Env leads another process to this stand-in.
func (c *Cloud) Env() []string {
	return []string{urlVariable + "=" + c.URL, "HOTAISLE_API_TOKEN=" + c.Key, "HOTAISLE_TEAM_HANDLE=" + Team}
}

// FromEnv is Provider for a process that was given Env.
func FromEnv(keyOnMachine bool) provider.Handle {
	return hotaisle.New(hotaisle.Config{Settings: cloudtest.FromEnv(urlVariable), KeyOnMachine: keyOnMachine, NoWatchdog: !keyOnMachine})
}

// Set changes the stand-in's behaviour.
func (c *Cloud) Set(change func(*Behaviour)) {
	c.Lock()
	defer c.Unlock()
	change(&c.behaviour)
}

// APIKeys lists the keys that were made and are not revoked.
func (c *Cloud) APIKeys() []APIKey {
	c.Lock()
	defer c.Unlock()
	return slices.Clone(c.apiKeys)
}

func refuse(status int, text string) cloudtest.Response {
	return cloudtest.Response{Status: status, Body: text + "\n"}
}

// orNull copies a list, and makes an empty one null, as the service does.
func orNull[T any](list []T) []T { return append([]T(nil), list...) }

func (c *Cloud) listTeams(cloudtest.Request) cloudtest.Response {
	teams := []cloudtest.Object{{"handle": "invited", "invitation": true, "effective_roles": nil}}
	for _, handle := range append([]string{Team}, c.behaviour.OtherTeams...) {
		teams = append(teams, cloudtest.Object{"handle": handle, "effective_roles": c.behaviour.Roles, "maximum_virtual_machines": c.behaviour.MaxVMs})
	}
	return cloudtest.OK(teams)
}

func (c *Cloud) otherTeam(r cloudtest.Request) cloudtest.Response {
	if slices.Contains(c.behaviour.OtherTeams, r.PathValue("team")) && r.Method == http.MethodGet && r.PathValue("vm") == "" {
		return cloudtest.OK(nil)
	}
	return refuse(http.StatusNotFound, "Not Found")
}

func (c *Cloud) knows(key ssh.PublicKey) bool {
	return slices.ContainsFunc(c.sshKeys, func(known ssh.PublicKey) bool { return slices.Equal(known.Marshal(), key.Marshal()) })
}

func sshKeyView(key ssh.PublicKey) cloudtest.Object {
	return cloudtest.Object{"type": key.Type(), "fingerprint": ssh.FingerprintSHA256(key)}
}

func (c *Cloud) addSSHKey(r cloudtest.Request) cloudtest.Response {
	var body struct {
		Line string `json:"authorized_key"`
	}
	_ = json.Unmarshal(r.JSON, &body) // an empty line is refused below
	key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(body.Line))
	switch {
	case err != nil:
		return refuse(http.StatusBadRequest, "invalid SSH key")
	case c.knows(key):
		return refuse(http.StatusConflict, "SSH key already exists")
	}
	c.sshKeys = append(c.sshKeys, key)
	return cloudtest.OK(sshKeyView(key))
}

func (c *Cloud) listSSHKeys(cloudtest.Request) cloudtest.Response {
	var views []cloudtest.Object
	for _, key := range c.sshKeys {
		views = append(views, sshKeyView(key))
	}
	return cloudtest.OK(views)
}

func (c *Cloud) mintKey(r cloudtest.Request) cloudtest.Response {
	var key APIKey
	if err := json.Unmarshal(r.JSON, &key); err != nil {
		return refuse(http.StatusBadRequest, err.Error())
	}
	key.token = c.NewSecret()
	key.Prefix = key.token[:16]
	c.apiKeys = append(c.apiKeys, key)
	return cloudtest.OK(cloudtest.Object{"label": key.Label, "prefix": key.Prefix, "token": key.token})
}

func (c *Cloud) revokeKey(r cloudtest.Request) cloudtest.Response {
	before := len(c.apiKeys)
	if c.apiKeys = slices.DeleteFunc(c.apiKeys, func(key APIKey) bool { return key.Prefix == r.PathValue("prefix") }); len(c.apiKeys) == before {
		return refuse(http.StatusNotFound, "Not Found")
	}
	return cloudtest.Response{Status: http.StatusNoContent}
}
