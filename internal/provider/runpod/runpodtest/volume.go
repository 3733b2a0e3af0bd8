package runpodtest

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest"
)

// Volume is a network volume.
type Volume struct {
	ID, Name, DataCenter string
	Type                 string
	Size                 int
	Folder               string    // holds its files
	made                 time.Time // through the API
}

func (v *Volume) view() cloudtest.Object {
	return cloudtest.Object{"id": v.ID, "name": v.Name, "size": v.Size, "dataCenter": v.DataCenter, "type": v.Type}
}

func (c *Cloud) volume(id string) *Volume {
	for _, v := range c.volumes {
		if v.ID == id {
			return v
		}
	}
	return nil
}

func (c *Cloud) addVolume(v Volume) *Volume {
	v.ID, v.Folder = c.newID("vol"), c.Folder()
	c.volumes = append(c.volumes, &v)
	return &v
}

func (c *Cloud) createVolume(r cloudtest.Request) cloudtest.Response {
	var v Volume
	if json.Unmarshal(r.JSON, &v) != nil || v.Size < 10 || v.Size > 4096 {
		return problem(http.StatusUnprocessableEntity, "size must be from 10 to 4096")
	}
	if len(volumeTypes[v.DataCenter]) == 0 {
		return problem(http.StatusBadRequest, "that data center has no network volumes")
	}
	v.Type = cmp.Or(v.Type, volumeTypes[v.DataCenter][0])
	if !slices.Contains(volumeTypes[v.DataCenter], v.Type) {
		return problem(http.StatusBadRequest, "that data center has no volumes of that type")
	}
	if c.behaviour.NoCredit {
		return problem(http.StatusPaymentRequired, "insufficient balance")
	}
	v.made = time.Now()
	return cloudtest.Response{Status: http.StatusCreated, Body: c.addVolume(v).view()}
}

func (c *Cloud) listVolumes(r cloudtest.Request) cloudtest.Response {
	var views []cloudtest.Object
	for _, v := range c.volumes {
		views = append(views, v.view())
	}
	return paged(r, "networkVolumes", views)
}

func (c *Cloud) withVolume(handler func(cloudtest.Request, *Volume) cloudtest.Response) func(cloudtest.Request) cloudtest.Response {
	return func(r cloudtest.Request) cloudtest.Response {
		if v := c.volume(r.PathValue("id")); v != nil {
			return handler(r, v)
		}
		return problem(http.StatusNotFound, "network volume not found")
	}
}

func renameVolume(r cloudtest.Request, v *Volume) cloudtest.Response {
	var body struct{ Name string }
	if json.Unmarshal(r.JSON, &body) != nil || body.Name == "" {
		return problem(http.StatusUnprocessableEntity, "name must not be empty")
	}
	v.Name = body.Name
	return cloudtest.OK(v.view())
}

// deleteVolume does not ask whether a pod has the volume, since RunPod does not promise to.
func (c *Cloud) deleteVolume(_ cloudtest.Request, v *Volume) cloudtest.Response {
	c.settled += v.cost()
	c.volumes = slices.DeleteFunc(c.volumes, func(other *Volume) bool { return other == v })
	return cloudtest.Response{Status: http.StatusNoContent}
}

// AddVolume adds an empty volume, as if it were made in the console.
func (c *Cloud) AddVolume(name, dataCenter string) Volume {
	c.Lock()
	defer c.Unlock()
	return *c.addVolume(Volume{Name: name, DataCenter: dataCenter, Type: "STANDARD", Size: 20})
}

// Volumes lists all volumes.
func (c *Cloud) Volumes() []Volume {
	c.Lock()
	defer c.Unlock()
	var volumes []Volume
	for _, v := range c.volumes {
		volumes = append(volumes, *v)
	}
	return volumes
}
