//! Values at the ends of their ranges, which noise never reaches, through layers built by hand.

use skipfill_backend::{
    AttentionSpec, Backend, Capacity, DeltaSpec, DeltaWeights, Device, HeadOrder, Mixer, Projection, Reference, Shape,
    Step,
    WeightFormat::F32,
    conformance::{Case, Noise, relative_error},
};
use skipfill_cuda_emulator::{HOPPER, TURING};

use crate::gpu;

const WIDTH: usize = 96;
const HEAD: usize = 256;
const DELTA: DeltaSpec = DeltaSpec { key_heads: 1, value_heads: 1, head_width: 32, value_order: HeadOrder::Tiled };

/// Each number fills one of the model's vectors. Its matrices are noise.
#[derive(Clone, Copy, Debug, Default)]
struct Model {
    qkv_biases: [f32; 3],
    output_bias: f32,
    has_head_norms: bool,
    /// The convolution's taps for queries, keys and values.
    taps: [f32; 3],
}

fn shape() -> Shape {
    let mut shape = Case::hybrid(&[F32], DELTA).shape;
    let attention = AttentionSpec {
        heads: 1,
        kv_heads: 1,
        head_width: HEAD,
        rope_frequencies: vec![0.0; 16],
        rope_scale: 1.0,
        gated: false,
    };
    shape.layers.truncate(2);
    shape.layers[1].mixer = Mixer::Attention(attention);
    shape
}

/// Runs four tokens through both mixers, and wants logits for the last.
fn run<B: Backend>(mut backend: B, model: Model) -> B {
    let mut noise = Noise(1);
    let sizes = [
        (77, WIDTH),
        (HEAD, WIDTH),
        (HEAD, WIDTH),
        (HEAD, WIDTH),
        (WIDTH, HEAD),
        (DELTA.channels(), WIDTH),
        (1, WIDTH),
        (1, WIDTH),
        (32, WIDTH),
        (WIDTH, 32),
    ];
    let [table, queries, keys, values, output, qkv, alpha, beta, gate, delta_output] =
        sizes.map(|(rows, columns)| backend.load_matrix(&noise.matrix(F32, rows, columns)).unwrap());
    let taps = backend.load_vector(&model.taps.map(|tap| [tap; 32]).as_flattened().repeat(DeltaSpec::TAPS)).unwrap();
    let mut filled = |value, length| backend.load_vector(&vec![value; length]).unwrap();
    let [alpha_biases, decay_rates, head_norm] = [filled(0.0, 1), filled(-1.0, 1), filled(1.0, 32)];
    let delta =
        DeltaWeights { qkv, alpha, beta, gate, taps, alpha_biases, decay_rates, head_norm, output: delta_output };
    let mut biases = model.qkv_biases.into_iter();
    let qkv =
        [queries, keys, values].map(|matrix| Projection { matrix, bias: biases.next().map(|bias| filled(bias, HEAD)) });
    let output = Projection { matrix: output, bias: Some(filled(model.output_bias, WIDTH)) };
    let (norm, head_norms) = (filled(1.0, WIDTH), model.has_head_norms.then(|| [filled(1.0, HEAD), filled(1.0, HEAD)]));

    backend.reserve(Capacity { blocks: 1, block_size: 16, states: 0, rows: 4, wanted_rows: 1 }).unwrap();
    let mut step = Step::default();
    step.push(&[1, 2, 3, 4], 0, &[0], 1);
    let operations = |backend: &mut B| {
        backend.embed(&table);
        backend.delta_net(0, &norm, &delta);
        backend.project_qkv(&norm, &qkv);
        backend.rope_and_store(0, head_norms.as_ref());
        backend.keep_wanted_rows();
        backend.attend(0, &output);
        backend.head(&norm, &table);
    };
    backend.run(&step, operations).unwrap();
    backend
}

/// With the norms, every channel of the widest head has nearly the largest integer, so the sums are at their limit.
/// Without them, each key is far beyond f16, and their noise is lost beside the bias in any precision.
#[test]
fn the_largest_integers_do_not_overflow() {
    for ordinal in [HOPPER, TURING] {
        for (qkv_biases, has_head_norms) in
            [([1e3, 1e3, 0.0], true), ([1e3, -1e3, 0.0], true), ([0.0, 1e12, 0.0], false)]
        {
            let model = Model { qkv_biases, has_head_norms, ..Model::default() };
            let mut found = run(gpu(ordinal).backend(shape()).unwrap(), model);
            let mut expected = run(Reference::new(shape()).unwrap(), model);
            assert!(relative_error(expected.logits(0).unwrap(), found.logits(0).unwrap()) < 0.005, "{model:?}");
        }
    }
}

/// Dividing by an infinite length would give zeros that look valid. The CPU fails these too.
#[test]
fn a_norm_whose_squares_overflow_fails_its_request() {
    let sound = Model { has_head_norms: true, taps: [1.0; 3], ..Model::default() };
    let has_best_token = |model| run(gpu(HOPPER).backend(shape()).unwrap(), model).best_token(0).unwrap().is_some();
    assert!(has_best_token(sound));
    assert!(!has_best_token(Model { output_bias: 1e30, ..sound }));
    for index in 0..3 {
        let (mut in_attention, mut in_delta) = (sound, sound);
        (in_attention.qkv_biases[index], in_delta.taps[index]) = (1e30, 1e30);
        assert!(!has_best_token(in_attention) && !has_best_token(in_delta), "{index}");
    }
}
