# The promise that is made in minutes. Run it with --jobs 1 on two CPU cores, and nothing else running.
mfnet: {data: mfnet, minutes: 5}
student: {data: mfnet, distil: mfnet, steps: 900}
# About as many steps as two cores manage in five minutes, and in two.
adapt-mfnet: {data: mfnet, adapt: mfnet, steps: 280}
adapt-default: {data: camvid, adapt: default, steps: 90, seeds: [0, 1, 2], signals: [camvid/day, camvid/dusk]}
