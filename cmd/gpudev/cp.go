package main

import (
	"cmp"
	"context"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
)

type copyFlags struct {
	patterns, patternFiles         []string
	gitIgnore, mirror, followLinks bool
}

func (a *app) cpCommand() *cobra.Command {
	var f copyFlags
	cmd := &cobra.Command{
		Use:   "cp SOURCE... DESTINATION",
		Short: "Copy files and folders to or from a sandbox",
		Long: `Copy to or from a sandbox. One side is SANDBOX:PATH, where a relative path starts at
the home folder; write ./ before a local name that has a colon. Unchanged files are
skipped, and a copy that was cut is resumed.

The destination names the copy: a folder's contents land in it, trailing slash or
not. A file lands at it, or inside it if it ends in / or is a folder. Several
sources land inside it, each under its own name.`,
		Example: "  gpudev cp ./src dev:src\n  gpudev cp dev:out/model.pt .",
		Args:    takes(2, anyNumber),
		RunE: func(cmd *cobra.Command, args []string) error {
			options, err := f.options()
			if err != nil {
				return err
			}
			return a.copy(cmd.Context(), args, options)
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&f.patterns, "exclude", nil, "leave out what this .gitignore `pattern` matches; repeatable")
	flags.StringArrayVar(&f.patternFiles, "exclude-from", nil, "read such patterns from a `file`; repeatable")
	flags.BoolVar(&f.gitIgnore, "gitignore", false, "leave out .git and what git ignores, and on upload what .gpudevignore names")
	flags.BoolVar(&f.mirror, "mirror", false, "delete from the destination what the source lacks")
	flags.BoolVar(&f.followLinks, "follow-links", false, "copy what links out of the source lead to")
	flags.BoolP("recursive", "r", false, "accepted for habit's sake: folders are always copied whole")
	return cmd
}

func (f *copyFlags) options() ([]gpudev.TransferOption, error) {
	var patterns []string
	for _, name := range f.patternFiles {
		lines, err := readLines(name)
		if err != nil {
			return nil, usagef("--exclude-from: %w", err)
		}
		patterns = append(patterns, lines...)
	}
	options := []gpudev.TransferOption{gpudev.Exclude(append(patterns, f.patterns...)...)}
	if f.gitIgnore {
		options = append(options, gpudev.GitIgnore())
	}
	if f.mirror {
		options = append(options, gpudev.Mirror())
	}
	if f.followLinks {
		options = append(options, gpudev.FollowLinks())
	}
	return options, nil
}

// place is a path on a sandbox, or here if sandbox is "".
type place struct{ sandbox, path string }

// parsePlace reads a colon as scp does: it is part of a local name if a slash comes first.
func parsePlace(arg string) place {
	sandbox, rest, found := strings.Cut(arg, ":")
	if !found || sandbox == "" || strings.ContainsAny(sandbox, `/\`) || filepath.VolumeName(arg) != "" {
		return place{path: arg}
	}
	return place{sandbox, cmp.Or(rest, ".")}
}

func (a *app) copy(ctx context.Context, args []string, options []gpudev.TransferOption) error {
	sources, first, to := args[:len(args)-1], parsePlace(args[0]), parsePlace(args[len(args)-1])
	if (first.sandbox == "") == (to.sandbox == "") {
		return usagef("exactly one side must be SANDBOX:PATH; write ./ before a local name that has a colon")
	}
	targets := make([]string, len(sources))
	for i, source := range sources {
		from := parsePlace(source)
		if from.sandbox != first.sandbox {
			return usagef("all sources must be in one place, and %q is not where %q is", source, args[0])
		}
		targets[i] = to.path
		if name := path.Base(filepath.ToSlash(from.path)); len(sources) > 1 && !slices.Contains([]string{".", "..", "~"}, name) && to.path != "" {
			targets[i] += "/" + name
		}
		if earlier := slices.Index(targets[:i], targets[i]); earlier >= 0 {
			return usagef("%q and %q would both land at %q; copy each to a name of its own", sources[earlier], source, targets[i])
		}
	}
	sb, err := a.findSandbox(ctx, cmp.Or(first.sandbox, to.sandbox))
	if err != nil {
		return err
	}
	transfer := sb.Upload
	if to.sandbox == "" {
		transfer = sb.Download
	}
	for i, source := range sources {
		if _, err := transfer(ctx, parsePlace(source).path, targets[i], options...); err != nil {
			return err
		}
	}
	return nil
}
