# Each recipe states what differs from the defaults in recipe.py. docs/papers.md gives the sources of the papers' values.

default:
  about: What `train` uses; frozen DINOv2-S, a light head with a CIConv detail branch, and simulated night
accurate:
  about: The default recipe on DINOv2-B; not the bundled model of that name, which has DINOv2-L
  model: {encoder: vit_base_patch14_dinov2.lvd142m, stride: 14}
student:
  about: A small convolutional network for real time; what `distil` trains
  model: {encoder: mobilenetv3_large_100.ra_in1k, input: log-rgb}
  size: [288, 384]
  crop: [160, 160]
  batch: 6
  steps: 1200
  optimiser: {encoder_factor: 0.5}
adapt-teacher:
  about: The settings of `adapt`, which learns from a larger teacher
  target_size: [360, 640]
  crop: [224, 288]
  batch: 2
  steps: 500
  optimiser: {rate: 7.0e-4, encoder_factor: 0.6, weight_decay: 0}
  augment: &few-frames {zoom: [0.9, 1.4], pad: false, rare: 0.6}
  loss: {class_balance: 0.5}
  distil: {features: 2}
  footage: {frames: 96, temperature: 0.7, area: 1}
  rehearsal: {weight: 0.5}
teach:
  about: The settings of `teach`
  crop: [256, 448]
  batch: 2
  steps: 200
  optimiser: {name: sgd, rate: 0.035, weight_decay: 0}
  augment: {<<: *few-frames, rare: 0.25}
  loss: {class_balance: 0, dice: 2}
  footage: {dropout: 0.3}
teacher-base: &teacher
  about: DINOv2-B with a head from a few hundred cached crops; `adapt`'s teacher for your own classes
  objective: cached
  model: {encoder: vit_base_patch14_reg4_dinov2.lvd142m, stride: 14, input: lifted-rgb, detail: lifted-rgb}
  size: [360, 640]
  crop: [280, 364]
  cache: {crops: 400, window: [168, 224]}
  batch: 8
  steps: 500
  augment: {zoom: [0.8, 1.25], pad: false, night: 0.6}
  loss: {class_balance: 0.25}
teacher-large:
  <<: *teacher
  about: The same on DINOv2-L
  model: {encoder: vit_large_patch14_reg4_dinov2.lvd142m, stride: 14, input: lifted-rgb, detail: lifted-rgb}
adapt:
  about: The settings of `adapt`'s other methods
  steps: 300
  optimiser: {rate: 1.0e-3, encoder_factor: 0}
  loss: {class_balance: 0.25}
  augment: {rare: 0.5}

# The papers' systems, from here on. First, the studies' baselines.
resnet18:
  about: ResNet-18 on RGB with the light head, as a baseline
  model: {encoder: resnet18.a1_in1k}
  augment: {night: 0}
w-resnet18:
  about: ResNet-18 on CIConv W with the light head, as a baseline
  model: {encoder: resnet18.a1_in1k, input: W}
  augment: {night: 0}

# Ju, and the CIConv authors' code.
refinenet: &refinenet
  about: RefineNet on ResNet-101, RGB
  model: &refinenet-model {encoder: resnet101.a1_in1k, head: refinenet}
  size: [512, 1024]
  stretch: true
  crop: [384, 768]
  batch: 6
  epochs: 120
  optimiser:
    {name: sgd, rate: 1.0e-3, encoder_factor: 1, weight_decay: 1.0e-4, schedule: step, period: 0.25, warmup: 0, clip: null}
  augment: {zoom: [0.7, 1.3], rare: 0, brightness: 0.3, contrast: 0.3, saturation: 0.3, hue: 0.3, night: 0}
  loss: &plain-loss {class_balance: 0, dice: 0, points: null}
w-refinenet:
  <<: *refinenet
  about: RefineNet on ResNet-101, CIConv W
  model: {<<: *refinenet-model, input: W}
deeplab: &deeplab
  about: DeepLab-v2 on ResNet-101 at output stride 8, two levels, without adaptation
  model: &deeplab-model {encoder: resnet101.a1_in1k, head: aspp-multi, stride: 8}
  size: [720, 1280]
  target_size: [512, 1024]
  stretch: true
  crop: null
  batch: 1
  steps: 150000
  optimiser:
    name: sgd
    rate: 2.5e-3
    encoder_factor: 0.1
    weight_decay: 5.0e-4
    schedule: poly
    period: 1.6667
    warmup: 0
    clip: null
    train_norms: false
  augment: &no-augment
    {zoom: [1, 1], flip: false, rare: 0, brightness: 0, contrast: 0, saturation: 0, hue: 0, night: 0}
  loss: *plain-loss
adaptsegnet: &adaptsegnet
  <<: *deeplab
  about: Multi-level AdaptSegNet, RGB; it adapts when given --target
  objective: adversarial
w-adaptsegnet:
  <<: *adaptsegnet
  about: Multi-level AdaptSegNet on CIConv W
  model: {<<: *deeplab-model, input: W}
adaptsegnet-single:
  <<: *adaptsegnet
  about: Single-level AdaptSegNet
  model: {<<: *deeplab-model, head: aspp}
adaptsegnet-ls:
  <<: *adaptsegnet
  about: Single-level AdaptSegNet with the least-squares loss
  model: {<<: *deeplab-model, head: aspp}
  adversarial: {loss: least-squares, weights: [0.01]}
codan: &codan
  about: ResNet-18 from scratch with the CODaN classifier's settings, for an image folder
  model: &codan-model {encoder: resnet18, pretrained: false}
  size: [224, 224]
  crop: null
  batch: 64
  epochs: 175
  optimiser: {name: sgd, rate: 0.05, encoder_factor: 1, weight_decay: 1.0e-5, warmup: 0, clip: null}
  augment: {zoom: [1, 1], rotate: 20, rare: 0, brightness: 0.3, contrast: 0.3, saturation: 0.3, hue: 0.3, night: 0}
  loss: *plain-loss
w-codan:
  <<: *codan
  about: The same on CIConv W; its encoder can start a segmenter, with --init
  model: {<<: *codan-model, input: W}

# Lengyel's thesis. Set model.norm=instance on any of these for its instance-norm columns.
fc-densenet: &thesis
  about: FC-DenseNet-67 on RGB
  model: &dense {encoder: fc-densenet67, head: dense}
  size: [256, 512]
  stretch: true
  batch: 4
  epochs: 100
  optimiser: {name: adam, rate: 1.0e-3, encoder_factor: 1, weight_decay: 0, schedule: plateau, warmup: 0, clip: null}
  augment: {zoom: [0.8, 1.25], rotate: 10, rare: 0, contrast: 0, saturation: 0, hue: 0, night: 0}
  loss: *plain-loss
fc-densenet-in:
  <<: *thesis
  about: FC-DenseNet on RGB with instance norm
  model: {<<: *dense, norm: instance}
fc-densenet-comp:
  <<: *thesis
  about: FC-DenseNet on comprehensive normalisation
  model: {<<: *dense, input: comp}
fc-densenet-n-lambda: &n-lambda
  <<: *thesis
  about: FC-DenseNet on Nλ
  model: {<<: *dense, input: n-lambda}
fc-densenet-dlinv:
  <<: *thesis
  about: FC-DenseNet on the learnt invariant
  model: {<<: *dense, input: dlinv}
fc-densenet-finetune:
  <<: *n-lambda
  about: Train on RGB, then fine-tune on Nλ
  init: fc-densenet
  stem: reset
fc-densenet-distil:
  <<: *n-lambda
  about: Train on RGB, then distil into Nλ
  objective: distil
  teacher: fc-densenet
  distil: {temperature: 5, soft: 1, hard: 0.03}
fc-densenet-stack:
  <<: *thesis
  about: RGB and Nλ, inputs concatenated
  model: {<<: *dense, input: [rgb, n-lambda]}
fc-densenet-concat:
  <<: *thesis
  about: RGB and Nλ, features concatenated
  model: {<<: *dense, beside: [{input: n-lambda}], fusion: concat}
  batch: 3
fc-densenet-sum:
  <<: *thesis
  about: RGB and Nλ, features summed
  model: {<<: *dense, beside: [{input: n-lambda}], fusion: sum}
  batch: 3
fc-densenet-average:
  about: RGB and fine-tuned Nλ, predictions averaged
  model: {fusion: average}
  experts: [fc-densenet, fc-densenet-finetune]
fc-densenet-cmode:
  <<: *thesis
  about: RGB and fine-tuned Nλ, frozen and gated by CMoDE
  model: {fusion: cmode}
  experts: [fc-densenet, fc-densenet-finetune]
  batch: 3
  optimiser: {name: adam, rate: 1.0e-3, weight_decay: 0, schedule: poly, warmup: 0, clip: null}
refinenet-in:
  <<: *refinenet
  about: RefineNet on RGB with instance norm
  model: {<<: *refinenet-model, norm: instance}
refinenet-n-lambda:
  <<: *refinenet
  about: RefineNet on Nλ with instance norm
  model: {<<: *refinenet-model, norm: instance, input: n-lambda}
refinenet-average:
  about: The thesis's best system, the mean of those two RefineNets
  model: {fusion: average}
  experts: [refinenet-in, refinenet-n-lambda]
