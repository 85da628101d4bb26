# The second stage of `fast`. The first one's emphasis on rare classes finds them, but paints far too much of them.
objective: distil
teacher: accurate
sources: [{weight: 3}, {weight: 1.5, complete: true}, {weight: 1, complete: true}]
size: [252, 448]
target_size: [360, 640]
crop: [224, 320]
batch: 4
steps: 1300
seed: 1
optimiser: {rate: 1.0e-3, encoder_factor: 0.4}
augment: {zoom: [0.9, 1.3], pad: false, rare: 0.4, night: 0.5, camera: 0.75}
loss: {class_balance: 0.1, points: 2048}
distil: {features: 1}
footage: {views: 1, frames: 700, mix: 0.25}
