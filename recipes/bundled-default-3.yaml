# The last stage of `default`: it also matches, by simulated night, the features that its teacher sees by day.
objective: distil
teacher: accurate
sources: [{weight: 3}, {weight: 1.75, complete: true}, {weight: 1.25, complete: true}]
size: [312, 554]
target_size: [360, 640]
crop: [256, 384]
batch: 2
steps: 1200
seed: 2
optimiser: {rate: 8.0e-4, encoder_factor: 0.4}
augment: {zoom: [0.9, 1.25], pad: false, rare: 0.55, night: 0.5, camera: 0.6}
loss: {class_balance: 0.25, boundary: 1}
distil: {features: 3, day_size: [224, 392]}
footage: {views: 1, frames: 700, mix: 0}
