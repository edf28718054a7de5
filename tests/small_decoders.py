"""Tiny decoders in ONNX text, one for each way in which exporters write them."""


def _header(weights="", opset=17):
    metadata = f'"epcheck.weights {weights}": "normal 0 0.5"' if weights else ""
    imports = f'["": {opset}, "com.microsoft": 1]'
    return f"<ir_version: 10, opset_import: {imports}, metadata_props: [{metadata}]>\n"


# The lengths come from the mask, the head size is symbolic, and the rotary table has 40 rows.
FROM_MASK = (
    _header("cos sin")
    + """from_mask (
      float[batch,seq,128] qkv, int64[batch,total] attention_mask,
      float[batch,2,past,dim] past_key, float[batch,2,past,dim] past_value,
      float[40,8] cos, float[40,8] sin
    ) => (float[batch,seq,64] y, float[batch,2,total,dim] keys, float[batch,2,total,dim] values)
    <int64[1] ones = {1}, int64 one = {1}> {
      count = ReduceSum<keepdims = 0>(attention_mask, ones)
      last = Sub(count, one)  lengths = Cast<to = 6>(last)
      shape = Shape(attention_mask)  width = Gather(shape, one)  longest = Cast<to = 6>(width)
      y, keys, values = com.microsoft.GroupQueryAttention<
        num_heads = 4, kv_num_heads = 2, do_rotary = 1
      >(qkv, , , past_key, past_value, lengths, longest, cos, sin)
    }"""
)

# The lengths are inputs with names that say nothing, and the cache has 48 slots.
FIXED_CACHE = (
    _header()
    + """fixed_cache (
      float[B,S,128] qkv, float[B,2,48,16] k, float[B,2,48,16] v, int32[B] a, int32 b
    ) => (float[B,S,64] y, float[B,2,48,16] k2, float[B,2,48,16] v2) {
      y, k2, v2 = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(
        qkv, , , k, v, a, b)
    }"""
)

# Keys and values in one tensor, and a position table of 16 rows that no input shows.
GPT2 = (
    _header("words places")
    + """gpt2 (
      int64[batch,seq] input_ids, float[2,batch,1,past_seq,4] past_0,
      float[30,4] words, float[16,4] places
    ) => (float[batch,seq,4] y, float[2,batch,1,total,4] present_0)
    <int64 one = {1}, int64 three = {3}, int64[2] axes = {0, 2}> {
      past_shape = Shape(past_0)  start = Gather(past_shape, three)
      ids_shape = Shape(input_ids)  count = Gather(ids_shape, one)
      stop = Add(start, count)  positions = Range(start, stop, one)
      word = Gather(words, input_ids)  place = Gather(places, positions)  y = Add(word, place)
      entry = Unsqueeze(y, axes)  both = Concat<axis = 0>(entry, entry)
      present_0 = Concat<axis = 3>(past_0, both)
    }"""
)

# Optimum's merged form. With a past, the cross-attention cache comes back empty.
MERGED = (
    _header("words")
    + """merged (
      int64[batch,seq] input_ids, float[batch,"frames / 2",4] encoder_hidden_states,
      int64[batch,"past_seq + 1"] attention_mask, int64[seq] cache_position,
      float[batch,1,past_seq,4] "past_key_values.0.decoder.key",
      float[batch,1,frames_out,4] "past_key_values.0.encoder.key",
      bool[1] use_cache_branch, float[30,4] words
    ) => (float[batch,1,seq,4] y, float[batch,1,total,4] "present.0.decoder.key",
          float[?,1,?,4] "present.0.encoder.key")
    <int64[1] heads = {1}, int64[1] zero = {0}> {
      word = Gather(words, input_ids)  new = Unsqueeze(word, heads)
      "present.0.decoder.key", "present.0.encoder.key", cross = If(use_cache_branch) <
        then_branch = with_past () => (float[] a, float[] b, float[] c) {
          a = Concat<axis = 2>("past_key_values.0.decoder.key", new)
          b = Slice("past_key_values.0.encoder.key", zero, zero, zero)
          c = Identity("past_key_values.0.encoder.key")
        },
        else_branch = no_past () => (float[] d, float[] e, float[] f) {
          d = Identity(new)  e = Unsqueeze(encoder_hidden_states, heads)  f = Identity(e)
        }>
      summary = ReduceMean<axes = [2]>(cross)  y = Add(new, summary)
    }"""
).replace("float[] ", "float[?,?,?,?] ")

RECURRENT = (
    _header("words")
    + """recurrent (
      int64[batch,seq] input_ids, float[batch,3,4] "past_conv.0", float[30,4] words
    ) => (float[batch,?,4] y, float[batch,3,4] "present_conv.0")
    <int64[1] start = {-3}, int64[1] stop = {1000}, int64[1] axis = {1}> {
      word = Gather(words, input_ids)  y = Concat<axis = 1>("past_conv.0", word)
      "present_conv.0" = Slice(y, start, stop, axis)
    }"""
)

# A static cache that is written by position, with a causal mask that is added to the scores.
SCATTERED = (
    _header(opset=24)
    + """scattered (
      float[batch,1,seq,4] x, float[batch,1,12,4] key_cache, int64[batch] write_at,
      float[batch,1,seq,12] mask
    ) => (float[batch,1,seq,12] y, float[batch,1,12,4] updated) {
      updated = TensorScatter(key_cache, x, write_at)
      keys = Transpose<perm = [0, 1, 3, 2]>(updated)
      scores = MatMul(x, keys)  masked = Add(scores, mask)  y = Softmax(masked)
    }"""
)
