# The promises that are made in minutes, on two CPU cores. Run with --jobs 1, and nothing else running.
mfnet: {data: mfnet, minutes: 5}
student: {data: mfnet, distil: mfnet}
adapt-mfnet: {data: mfnet, adapt: mfnet, minutes: 5}
adapt-default: {data: camvid, adapt: default, minutes: 3, seeds: [0, 1, 2]}
