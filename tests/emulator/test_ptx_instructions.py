"""Single instructions, in the forms and edge cases that the compiler cannot be made to emit."""

import numpy as np
import pytest

from gpu_emulator.ptx import UnsupportedPtx
from tests.emulator.running import evaluate

pytestmark = pytest.mark.kernels


def bits(value):
    return int(np.float64(value).view(np.uint64))


@pytest.mark.parametrize(
    ("code", "inputs", "expected"),
    [
        ("mul.hi.s32 %r0, %r1, %r2", (-(2**31), 6), -3),
        ("mad.wide.s32 %r0, %r1, %r2, %r3", (-2, 3, 1), -5),
        ("div.s64 %r0, %r1, %r2", (-(2**63), -1), 0),
        ("rem.s32 %r0, %r1, %r2", (-7, 2), -1),
        ("shl.b32 %r0, %r1, %r2", (1, 32), 0),
        ("shr.s32 %r0, %r1, %r2", (-8, 99), -1),
        ("shf.l.wrap.b32 %r0, %r1, %r2, %r3", (0xAB000000, 0x12, 40), 0x12AB),
        ("shf.r.clamp.b32 %r0, %r1, %r2, %r3", (1, 2, 40), 2),
        ("clz.b32 %r0, %r1", (0,), 32),
        ("brev.b32 %r0, %r1", (6,), 0x60000000),
        ("bfind.u64 %r0, %r1", (2**40 + 1,), 40),
        ("bfind.s32 %r0, %r1", (-1,), -1),
        ("bfind.shiftamt.u32 %r0, %r1", (5,), 29),
        ("bfe.u32 %r0, %r1, %r2, %r3", (0xABCD, 4, 8), 0xBC),
        ("bfe.s32 %r0, %r1, %r2, %r3", (0xABCD, 4, 8), 0xBC - 256),
        ("bfe.s32 %r0, %r1, %r2, %r3", (0x80000000, 28, 8), -8),
        ("bfi.b32 %r0, %r1, %r2, %r3, 8", (0xF12, 0xABCD, 4), 0xA12D),
        ("prmt.b32 %r0, %r1, %r2, %r3", (0x33221180, 0x77665544, 0x8714), 0xFF771144),
        ("lop3.b32 %r0, %r1, %r2, %r3, 0xCA", (0xFF00, 0x1234, 0xABCD), 0x12CD),
        ("cvt.rni.s32.f64 %r0, %r1", (bits(-2.5),), -2),
        ("cvt.rzi.s32.f64 %r0, %r1", (bits(1e30),), 2**31 - 1),
        ("cvt.rzi.u32.f64 %r0, %r1", (bits(-3),), 0),
        ("add.f32 %r0, %r1, %r2", (1, 2), 3),
        ("add.ftz.f32 %r0, %r1, %r2", (1, 2), 0),
        (
            ".shared .align 4 .b8 tile[8]; .reg .b32 %at; mov.u32 %at, tile; add.s32 %at, %at, -4;"
            "st.shared.u32 [%at+8], %r1; ld.shared.u32 %r0, [tile+4]",
            (7,),
            7,
        ),
        ("min.f64 %r0, %r1, %r2; shr.u64 %r0, %r0, 63", (bits(0), bits(-0.0)), 1),
        ("testp.finite.f64 %p0, %r1; selp.u32 %r0, 5, 6, %p0", (bits(np.inf),), 6),
        ("setp.ne.f64 %p0, %r1, %r2; selp.u32 %r0, 5, 6, %p0", (bits(np.nan), 0), 6),
        (
            "setp.eq.u32 %p0, %r3, 1; setp.lt.and.s32 %p0|%p1, %r1, %r2, !%p0;"
            "selp.u32 %r1, 10, 20, %p0; selp.u32 %r2, 1, 2, %p1; add.u32 %r0, %r1, %r2",
            (5, -5, 0),
            21,
        ),
        ("mov.u32 %r0, 1; { .reg .b32 %r0; mov.u32 %r0, 2; }", (), 1),
        ("ld.global.nc.v2.u32 {%r1, %r2}, [%out+8]; sub.u32 %r0, %r2, %r1", (), 2**31 - 1),
        (
            "$table: .branchtargets $a, $b; mov.u32 %r0, 0; brx.idx %r1, $table;"
            "$a: add.u32 %r0, %r0, 10; $b: add.u32 %r0, %r0, 1",
            (1,),
            1,
        ),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_low_word_of_instruction(code, inputs, expected):
    assert evaluate(code, *inputs) % 2**32 == expected % 2**32


@pytest.mark.parametrize(
    "code",
    [
        "sin.approx.f32 %r0, %r1",
        "add.rz.f64 %r0, %r1, %r2",
        "add.sat.s32 %r0, %r1, %r2",
        "mov.u32 %r0, %clock",
        "bar.sync 1, 64",
        "{ .param .b64 argument; call.uni pow, (argument); }",
        ".extern .shared .align 4 .b8 dynamic[]",
    ],
)
def test_unknown_ptx_raises(code):
    with pytest.raises(UnsupportedPtx):
        evaluate(code)
