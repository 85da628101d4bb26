# The last stage of `fast`: it also matches, by simulated night, the features that its teacher sees by day.
objective: distil
teacher: accurate
sources: [{weight: 3}, {weight: 1.75, complete: true}, {weight: 1.25, complete: true}]
size: [252, 448]
target_size: [360, 640]
crop: [224, 320]
batch: 4
steps: 2000
seed: 2
optimiser: {rate: 1.5e-3, encoder_factor: 0.4}
augment: {zoom: [0.9, 1.3], pad: false, rare: 0.5, night: 0.5, camera: 0.75}
loss: {class_balance: 0.12, points: 2048}
distil: {features: 3, day_size: [224, 392]}
footage: {views: 1, frames: 700, mix: 0.25}
