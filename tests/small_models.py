"""Small models that each get one status, for the tests of the exit status."""

HEAD = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>\n'
RIGHT = "g (float[2,3] x) => (float[2,3] y) { y = Relu(x) }"
HARDMAX = "g (float[2,3] x) => (float[2,3] y) { y = Hardmax(x) }"
"""Neither WebGPU nor CUDA has a kernel for it."""
NO_COPY = "g (float[2,3] x) => (float[2,3] y) { r = Relu(x)  h = Softmax(r)  y = Neg(h) }"
COPIES = NO_COPY.replace("Softmax", "Hardmax")
RANDOM = "g (float[2,3] x) => (float[2,3] y) { n = RandomNormalLike(x)  y = Add(x, n) }"
UNSUPPORTED = "g (double[2,3] x) => (double[2,3] y) { y = Hardmax(x) }"

PARITY = "--target", "cpu", "--check", "parity"
MEMCPY = "--target", "cuda-dry", "--check", "memcpy"
BASELINE = "--baseline", "epcheck-baseline.toml"


def wrong(w="w = Identity(v)", end="y = Identity(p)", outputs="", constants=""):
    """The CPU provider's MatmulTransposeFusion gets `p` wrong."""
    return f"""
        g (float[3,3] a, float[3] v) => (float[3] y{outputs}) {constants} {{
          {w}  t = Transpose<perm=[1,0]>(a)  p = MatMul(t, w)  {end}
        }}"""


def looping(trips):
    """Its float64 evaluation takes about a millisecond a trip."""
    loop = """u = com.microsoft.FastGelu(v)  w = Loop(n, go, u) <body = b (int64 i, bool c,
        float[3] r) => (bool d, float[3] q) { d = Identity(c)  q = Neg(r) }>"""
    return wrong(loop, constants=f"<int64 n = {{{trips}}}, bool go = {{1}}>")


def write(epcheck, **models):
    """`a__b` stands for the file a/b.onnxtxt."""
    for name, text in models.items():
        epcheck.write(f"{name.replace('__', '/')}.onnxtxt", HEAD + text)
