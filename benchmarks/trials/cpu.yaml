# The promises that are made in minutes. Run it with --jobs 1 on two CPU cores, and nothing else running.
mfnet: {data: mfnet, minutes: 5, seeds: [0, 1, 2]}
adapt-mfnet: {data: mfnet, adapt: mfnet, minutes: 5, seeds: [0, 1, 2]}
adapt-default: {data: camvid, adapt: default, minutes: 5, signals: [camvid/day, camvid/dusk]}
student: {data: mfnet, distil: mfnet, minutes: 5}
adapt-default-to-night: {data: camvid, footage: mfnet, adapt: default, steps: 300}
