# The bundled `open`: `python scripts/bundle.py open`. It learns from rendered streets alone.
terms: |
  Rendered streets: made by nightseg's generator from procedural assets; MIT.
objective: cached
model: {encoder: vit_base_patch14_reg4_dinov2.lvd142m, stride: 14, input: lifted-rgb, detail: lifted-rgb}
# The streets by night, and others by day.
sources: [{weight: 2}, {weight: 1}]
size: [378, 672]
crop: [308, 448]
cache: {crops: 1000, window: [168, 224]}
batch: 8
steps: 1500
augment: {zoom: [0.8, 1.4], pad: false, rare: 0.6, night: 0.2}
loss: {class_balance: 0.25, boundary: 1}
