//! A GGUF of one layer, whose weights are a pattern.

pub struct Gguf {
    pub architecture: &'static str,
    pub tokenizer: &'static str,
    /// The number of the format that the header gives for the embedding. The bytes are F32, which is 0.
    pub format: u32,
    /// Bytes added to the header.
    pub description: usize,
    /// Its place, and the number of parts.
    pub part: (usize, usize),
    /// Changes the weights, and not their size.
    pub seed: usize,
}

const WIDTH: u64 = 128;
const VOCABULARY: u64 = 272;

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

fn typed(kind: u32, value: &[u8]) -> Vec<u8> {
    [&kind.to_le_bytes(), value].concat()
}

fn strings(texts: &[String]) -> Vec<u8> {
    let items = (texts.len() as u64).to_le_bytes().into_iter().chain(texts.iter().flat_map(|text| string(text)));
    typed(9, &typed(8, &items.collect::<Vec<_>>()))
}

impl Gguf {
    /// About 600 kB.
    pub const TINY: Self =
        Self { architecture: "llama", tokenizer: "gpt2", format: 0, description: 0, part: (0, 1), seed: 0 };

    pub fn bytes(&self) -> Vec<u8> {
        let mut tensors = vec![("token_embd".to_owned(), vec![WIDTH, VOCABULARY])];
        tensors.extend(["output", "blk.0.attn", "blk.0.ffn"].map(|name| (format!("{name}_norm"), vec![WIDTH])));
        let matrices = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"];
        tensors.extend(matrices.map(|name| (format!("blk.0.{name}"), vec![WIDTH, WIDTH])));
        // Llama 3 has this, and it alone is read when a file is opened.
        tensors.push(("rope_freqs".to_owned(), vec![WIDTH / 4]));
        let tensors: Vec<_> = tensors.into_iter().skip(self.part.0).step_by(self.part.1).collect();

        let metadata = self.metadata();
        let mut file = [b"GGUF", &typed(3, &(tensors.len() as u64).to_le_bytes())[..]].concat();
        file.extend((metadata.len() as u64).to_le_bytes());
        file.extend(metadata.into_iter().flat_map(|(key, value)| [string(key), value].concat()));
        let mut values = 0;
        for (name, dimensions) in tensors {
            file.extend(string(&format!("{name}.weight")));
            file.extend((dimensions.len() as u32).to_le_bytes());
            file.extend(dimensions.iter().flat_map(|size| size.to_le_bytes()));
            file.extend(typed(if name == "token_embd" { self.format } else { 0 }, &u64::to_le_bytes(4 * values)));
            values += dimensions.iter().product::<u64>();
        }
        file.resize(file.len().next_multiple_of(32), 0);
        file.extend(
            (0..values as usize).flat_map(|index| (((index + self.seed) % 251 + 1) as f32 / 999.0).to_le_bytes()),
        );
        file
    }

    fn metadata(&self) -> Vec<(&'static str, Vec<u8>)> {
        let text = |text: &str| typed(8, &string(text));
        let number = |number: u64| typed(10, &number.to_le_bytes());
        // The letters that stand for the 256 bytes.
        let letters = ('!'..='~').chain('¡'..='¬').chain('®'..='Ń').map(String::from);
        let pairs = || ('a'..='p').map(|letter| ('z', letter));
        let tokens: Vec<_> = letters.chain(pairs().map(|(left, right)| format!("{left}{right}"))).collect();
        let merges: Vec<_> = pairs().map(|(left, right)| format!("{left} {right}")).collect();
        vec![
            ("general.architecture", text(self.architecture)),
            ("general.name", text("Tiny")),
            ("general.description", text(&" ".repeat(self.description))),
            ("split.count", number(self.part.1 as u64)),
            ("llama.block_count", number(1)),
            ("llama.context_length", number(512)),
            ("llama.embedding_length", number(WIDTH)),
            ("llama.feed_forward_length", number(WIDTH)),
            ("llama.attention.head_count", number(2)),
            ("llama.attention.layer_norm_rms_epsilon", typed(6, &1e-5_f32.to_le_bytes())),
            ("tokenizer.ggml.model", text(self.tokenizer)),
            ("tokenizer.ggml.pre", text("smollm")),
            ("tokenizer.ggml.tokens", strings(&tokens)),
            (
                "tokenizer.ggml.token_type",
                typed(9, &typed(0, &[&VOCABULARY.to_le_bytes(), &[1; VOCABULARY as usize][..]].concat())),
            ),
            ("tokenizer.ggml.merges", strings(&merges)),
            ("tokenizer.chat_template", text("{% for message in messages %}{{ message.content }}{% endfor %}")),
        ]
    }
}
