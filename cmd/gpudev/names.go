package main

// libraryNames is Config.Names: the command's terms for what the library's messages mention.
func libraryNames() map[string]string {
	names := map[string]string{
		"Spec.GPU":            "--gpu",
		"Spec.GPUCount":       "--gpu-count",
		"Spec.MinGPUMemoryGB": "--min-gpu-memory",
		"Spec.Duration":       "--duration",
		"Spec.Disk":           "--disk",
		"Spec.RequireDisk":    "--require-disk",
		"Spec.Spot":           "--spot",
		"Spec.Name":           "--name",
		"Spec.Image":          "--image",
		"Spec.Ref":            "--pytorch-ref",
		"Spec.Jupyter":        "--jupyter",
		"Spec.MaxSpend":       "--max-spend",
		"Spec.MaxHourlyPrice": "--max-hourly-price (or the confirmed quote)",
		"Spec.ReadyTimeout":   "--ready-timeout",
		"Spec.OrphanTimeout":  "the orphan timeout",
		"Spec.Detach":         "detaching (reserve, or run --detach)",
		"Cmd.Env":             "--env",

		"RunSpec.Dir":             "the code's folder (--dir)",
		"RunSpec.Command":         "a command",
		"RunSpec.Entry":           "FILE::FUNCTION",
		"RunSpec.Env":             "--env",
		"RunSpec.Args":            "--arg",
		"RunSpec.Secrets":         "--secret",
		"RunSpec.Withhold":        "--env-file",
		"RunSpec.Outputs":         "--output",
		"RunSpec.OutputDir":       "--output-dir",
		"RunSpec.Checkpoint":      "--checkpoint",
		"RunSpec.Restarts":        "--restarts",
		"RunSpec.CollectWithin":   "--collect-within",
		"RunSpec.CheckpointEvery": "--checkpoint-every",
		"RunSpec.FetchMargin":     "--fetch-margin",
		"RunSpec.StopGrace":       "--stop-grace",
		"SweepSpec.MaxSpend":      "--max-spend",
		"SweepSpec.Name":          "--name",
		"SweepSpec.Parallel":      "--parallel",
		"SweepSpec.Trials":        "--grid",
		"Trial.Env":               "--grid",

		"Client.Attend":       "`gpudev attend`",
		"Client.Availability": "`gpudev gpu list`",
		"Client.Disks":        "`gpudev disk list`",
		"Client.GetRun":       "`gpudev logs -f`",
		"Client.List":         "`gpudev list`",
		"Client.Reap":         "`gpudev reap`",
		"Client.Runs":         "`gpudev runs`",
		"Sandbox.Detach":      "detaching",
		"Sandbox.Extend":      "`gpudev extend`",
		"Sandbox.DialContext": "a forwarded port",

		"Config.Providers":        "--provider",
		"LocalConfig.HourlyPrice": "--price for local",
		"OSDCConfig.Prices":       "--price osdc/GPU=DOLLARS (or GPUDEV_PRICES)",
		"kube.Config.Prices":      "--price kubernetes/GPU=DOLLARS (or GPUDEV_PRICES)",

		// Messages offer these as the alternative to a variable or a command.
		"Config.StateDir": "", "Run.Wait": "", "Client.SetSecret": "", "kube.Config.Kubeconfig": "",
		"RunPodConfig.APIKey": "", "VastAIConfig.APIKey": "", "HotAisleConfig.APIKey": "", "HotAisleConfig.Team": "",
		"OSDCConfig.GitHubUser": "", "OSDCConfig.Region": "", "OSDCConfig.TunnelURL": "",
	}
	for _, v := range new(settings).variables() {
		names[v.field] = v.name
	}
	return names
}
