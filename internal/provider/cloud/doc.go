// Package cloud holds what the drivers of the GPU clouds share. None of those
// clouds expires a machine or has an idempotent create, so a machine is
// labelled, found again by its label, and ends itself.
//
// # Keys
//
// A key comes from the config, else a variable, else the file that Login writes (gpudev/keys/PROVIDER under
// XDG_CONFIG_HOME or ~/.config, with mode 0600), else the vendor's own file. A file may be UTF-8 or UTF-16, of up to
// 1 MiB. An address must be https unless it is on this computer. The key never reaches a machine, a log, an event, an
// error or the state folder.
//
// # Creating and ending
//
// A create call is sent again only if it was answered with 429, or never left. Otherwise the label is looked for for
// 20 seconds; if nothing shows, the request fails, and its release stays unconfirmed for 5 minutes in case the machine
// appears late. A release is confirmed when both a read and a listing succeed without the machine. One that another
// address, team or key does not see is not taken to be gone.
//
// The watchdog calls the API with curl or python3, and a new machine that lacks the means is deleted. That check needs a
// login, so with NoWait and Detach together it is not made before the caller leaves. On RunPod and Vast.ai it does not
// try the machine's key. A spend limit is in the state folder, so an Extend from another computer is not held to it.
// The limit keeps back 30 seconds for the shutdown, and a minute on Hot Aisle.
package cloud
