package vastai

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/cloud"
)

const (
	cudaImage  = "vastai/pytorch:@vastai-automatic-tag"
	maxOnstart = 4048
)

//go:embed onstart.sh
var onstartScript string

type rentRequest struct {
	ClientID string            `json:"client_id"`
	Image    string            `json:"image"`
	User     string            `json:"user,omitempty"`
	Disk     int               `json:"disk"`
	Label    string            `json:"label"`
	RunType  string            `json:"runtype"`
	Price    float64           `json:"price,omitempty"` // without it the rental is on demand
	Env      map[string]string `json:"env"`
	Onstart  string            `json:"onstart"`
	// Without this, a losing bid leaves a stopped instance that pays for its disk.
	CancelUnavailable bool `json:"cancel_unavail"`
}

func (d *driver) Create(ctx context.Context, req provider.Request) (provider.Machine, error) {
	t, err := parseTerms(req.Offer.Key)
	if err != nil {
		return provider.Machine{}, provider.Refused(errs.Invalid("%q is no offer of Vast.ai's", req.Offer.Key))
	}
	if _, taken := d.asking.LoadOrStore(req.Offer.Key, time.Time{}); taken {
		return provider.Machine{}, provider.Refused(errs.Errorf("%w: offer %d was %w", errs.ErrNoCapacity, t.id, provider.ErrSpokenFor))
	}
	defer func() { d.asking.Store(req.Offer.Key, time.Now()) }()

	term, keys := cloud.NewTerm(req), cloud.AuthorizedKeys(req.Keys)
	body := rentRequest{
		ClientID: "me", Image: cudaImage, Disk: d.containerGB, Label: term.Label, Price: t.bid, CancelUnavailable: true,
		RunType: "ssh_direc ssh_proxy", // as Vast.ai's own client spells it
		Env:     map[string]string{},
	}
	notes := provider.Notes{noteRate: strconv.FormatInt(int64(req.Offer.Rate.Hourly), 10)}
	noteMeterTerms(notes, req)
	if cloud.UsesOwnImage(req.Image) {
		// Under any other USER there would be no sshd and no watchdog.
		body.Image, body.User, notes[noteOwnImage] = req.Image, "root", "yes"
	}
	if body.Onstart, err = d.onstart(req, term, keys); err == nil {
		err = errors.Join(req.Save(notes), cloud.AddProof(req, body.Env))
	}
	if err != nil {
		return provider.Machine{}, provider.Refused(err)
	}
	machine, err := d.rent(ctx, req, term, t.id, body)
	if err != nil {
		return machine, err
	}
	// Vast.ai rewrites authorized_keys after some hours, keeping only the keys that it was told of.
	for i, key := range keys {
		if err := d.attach(ctx, machine.Instance, key); err != nil && i == 0 {
			return machine, err
		} else if err != nil {
			req.Notify("Vast.ai did not take one of your own SSH keys: " + err.Error())
		}
	}
	return machine, nil
}

// onstart holds as many keys as fit.
func (d *driver) onstart(req provider.Request, term cloud.Term, keys []string) (string, error) {
	container := cloud.Container{KeyVariable: "CONTAINER_API_KEY", IDVariable: "CONTAINER_ID", EndLine: d.endLine()}
	boot := callRestartHook(req) + shell.Compact(onstartScript) + container.Boot(req.Guard, term, "/root")
	for n := len(keys); n > 0; n-- {
		if script := boot + cloud.Admit(keys[:n]); len(script) <= maxOnstart {
			return script, nil
		}
	}
	return "", errs.Invalid("the login key does not fit Vast.ai's start-up script of %d characters", maxOnstart).Hint("use an ed25519 key")
}

func (d *driver) rent(ctx context.Context, req provider.Request, term cloud.Term, offer int64, body rentRequest) (provider.Machine, error) {
	reply, err := d.Send(ctx, req, term, cloud.Call{Method: http.MethodPut, Path: fmt.Sprintf("/v0/asks/%d/", offer), Body: body, Pace: createPace})
	refused := provider.IsRefused(err)
	err = d.judge(reply, err)
	said, _ := cloud.Decode[outcome](reply)
	switch {
	case said.NewContract != 0:
		machine, unsaved := cloud.Created(req, term, strconv.FormatInt(said.NewContract, 10))
		if err != nil {
			// Quoted and not wrapped: it is no refusal, since there is an instance to destroy.
			return machine, errs.Errorf("%w: offer %d failed, yet made instance %s: %s", errs.ErrNoCapacity, offer, machine.Instance, err.Error())
		}
		return machine, unsaved
	case refused, err != nil && reply.Status == http.StatusOK:
		return provider.Machine{}, provider.Refused(explainRefusal(err))
	case err == nil:
		err = d.Lacks("new_contract")
	}
	found, err := d.Recover(ctx, req, term, err)
	if err != nil {
		return provider.Machine{}, err
	}
	return cloud.Created(req, term, found.Instance)
}

func explainRefusal(err error) error {
	switch answer := cloud.Answer(err); {
	case answer.Says("no_such_ask", "invalid_price"):
		return errs.Errorf("%w: the offer was taken, or its price has moved: %w", errs.ErrNoCapacity, err)
	case answer.Says("invalid_args"):
		return errs.Errorf("%w: %w", errs.ErrInvalid, err)
	}
	return err
}

func (d *driver) attach(ctx context.Context, id, key string) error {
	_, err := fetch[outcome](ctx, d, cloud.Call{
		Method: http.MethodPost, Path: instancePath(id) + "ssh/", Body: map[string]string{"ssh_key": key}, Pace: otherPace,
	})
	if cloud.Answer(err).Says("already") {
		return nil
	}
	return err
}
