# The second stage of `default`: nearly whole frames, and less of the first stage's emphasis on rare classes.
objective: distil
teacher: accurate
sources: [{weight: 3}, {weight: 1.5, complete: true}, {weight: 1, complete: true}]
size: [312, 554]
target_size: [360, 640]
crop: [288, 448]
batch: 2
steps: 480
seed: 1
optimiser: {rate: 5.0e-4, encoder_factor: 0.3}
augment: {zoom: [0.95, 1.2], pad: false, rare: 0.35, night: 0.5, camera: 0.75}
loss: {class_balance: 0.15, boundary: 1}
distil: {features: 2}
footage: {views: 1, frames: 700, mix: 0}
