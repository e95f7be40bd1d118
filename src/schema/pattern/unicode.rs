//! The character classes that a pattern can name.

use std::sync::LazyLock;

#[derive(Clone, Copy)]
pub enum Property {
    Test(fn(char) -> bool),
    /// The general categories whose short names start so, as `L` starts `Lu`.
    Category(&'static str),
}
use Property::{Category, Test};

pub const DIGIT: Property = Test(|c| c.is_ascii_digit());
pub const WORD: Property = Test(|c| c.is_ascii_alphanumeric() || c == '_');
pub const SPACE: Property = Test(|c| c.is_whitespace() && c != '\u{85}' || c == '\u{feff}');
pub const LINE_END: Property = Test(|c| matches!(c, '\n' | '\r' | '\u{2028}' | '\u{2029}'));

impl Property {
    pub fn holds(self, c: char) -> bool {
        match self {
            Test(test) => test(c),
            Category(prefix) => category(c).starts_with(prefix),
        }
    }
}

/// The class that `\p{name}` stands for.
pub fn property(name: &str) -> Option<Property> {
    let name = name.strip_prefix("General_Category=").or(name.strip_prefix("gc=")).unwrap_or(name);
    Some(match name {
        "Any" => Test(|_| true),
        "ASCII" => Test(|c| c.is_ascii()),
        "ASCII_Hex_Digit" | "AHex" => Test(|c| c.is_ascii_hexdigit()),
        "Alphabetic" | "Alpha" => Test(char::is_alphabetic),
        "Lowercase" | "Lower" => Test(char::is_lowercase),
        "Uppercase" | "Upper" => Test(char::is_uppercase),
        "White_Space" | "space" => Test(char::is_whitespace),
        "Cased_Letter" | "LC" => Test(|c| matches!(category(c), "Lu" | "Ll" | "Lt")),
        _ => {
            let names = CATEGORIES.split(' ').find(|names| names.split('=').any(|n| n == name))?;
            Category(names.split('=').next()?)
        }
    })
}

/// The class that `[:name:]` stands for. As in jq, these reach beyond ASCII.
pub fn posix(name: &str) -> Option<Property> {
    fn visible(c: char) -> bool {
        !c.is_whitespace() && !matches!(category(c), "Cc" | "Cn")
    }
    Some(match name {
        "alpha" => Test(char::is_alphabetic),
        "digit" => Category("Nd"),
        "alnum" => Test(|c| c.is_alphabetic() || category(c) == "Nd"),
        "word" => Test(|c| c.is_alphabetic() || matches!(category(c), "Nd" | "Pc" | "Mn" | "Mc" | "Me")),
        "upper" => Test(char::is_uppercase),
        "lower" => Test(char::is_lowercase),
        "space" => Test(char::is_whitespace),
        "blank" => Test(|c| c == '\t' || category(c) == "Zs"),
        "punct" => Test(|c| c.is_ascii_punctuation() || category(c).starts_with('P')),
        "cntrl" => Category("Cc"),
        "graph" => Test(visible),
        "print" => Test(|c| visible(c) || category(c) == "Zs"),
        "xdigit" => Test(|c| c.is_ascii_hexdigit()),
        "ascii" => Test(|c| c.is_ascii()),
        _ => return None,
    })
}

pub fn other_cases(c: char) -> impl Iterator<Item = char> {
    fn sole(mut mapped: impl ExactSizeIterator<Item = char>) -> Option<char> {
        mapped.next().filter(|_| mapped.len() == 0)
    }
    // The dotless i has a capital, but does not fold to it.
    let upper = sole(c.to_uppercase()).filter(|_| c != '\u{131}');
    let lower = sole(upper.unwrap_or(c).to_lowercase());
    [upper, lower, lower.and_then(|c| sole(c.to_uppercase())).filter(|_| c != '\u{131}')].into_iter().flatten()
}

fn category(c: char) -> &'static str {
    static STARTS: LazyLock<Vec<(u32, &str)>> = LazyLock::new(|| {
        let names: Vec<_> = ('a'..='z').chain('A'..='D').zip(CATEGORIES.split(' ')).collect();
        let lengths = RUNS.split(char::is_alphabetic).skip(1);
        let mut next = 0;
        let run = |(letter, length): (char, &str)| {
            let start = next;
            next += length.parse().unwrap_or(1);
            Some((start, &names.iter().find(|(code, _)| *code == letter)?.1[..2]))
        };
        RUNS.chars().filter(char::is_ascii_alphabetic).zip(lengths).filter_map(run).collect()
    });
    STARTS[STARTS.partition_point(|(start, _)| *start <= c.into()) - 1].1
}

const CATEGORIES: &str = "Lu=Uppercase_Letter Ll=Lowercase_Letter Lt=Titlecase_Letter \
    Lm=Modifier_Letter Lo=Other_Letter Mn=Nonspacing_Mark Mc=Spacing_Mark Me=Enclosing_Mark \
    Nd=Decimal_Number=digit Nl=Letter_Number No=Other_Number Pc=Connector_Punctuation \
    Pd=Dash_Punctuation Ps=Open_Punctuation Pe=Close_Punctuation Pi=Initial_Punctuation \
    Pf=Final_Punctuation Po=Other_Punctuation Sm=Math_Symbol Sc=Currency_Symbol \
    Sk=Modifier_Symbol So=Other_Symbol Zs=Space_Separator Zl=Line_Separator \
    Zp=Paragraph_Separator Cc=Control=cntrl Cf=Format Cs=Surrogate Co=Private_Use \
    Cn=Unassigned L=Letter M=Mark=Combining_Mark N=Number P=Punctuation=punct S=Symbol \
    Z=Separator C=Other";

/// The general category of every code point in Unicode 17.0, from U+0000 up, as runs:
/// a letter (`a` to `z`, then `A` to `D`, in the order above) and a length, if not 1.
const RUNS: &str = "\
    z32wr3tr3norsrmr2i10r2s3r2a26nroulub26nsosz33wrt4vruvepsAvuvsk2ubr2ukeqk3ra23sa7b24sb8abab\
    abababababababababababababababababababababababababab2abababababababab2abababababababababab\
    abababababababababababababa2babab3a2baba2ba3b2a4ba2ba3b3a2ba2bababa2bab2aba2ba3baba2b2eab3\
    e4acbacbacbabababababababab2ababababababababab2acbaba3babababababababababababababababababa\
    bababababababababababab7a2ba2b2aba4babababab69e2b26d18u4d12u14d5u7dudu17f112ababduabD2db3r\
    aD4u2ara3DaDa2ba17Da9b35ab2a3b3abababababababababababab5absaba2b2a51b48abababababababababa\
    babababababababvf5h2abababababababababababababababababababababababababababa2babababababab2\
    ababababababababababababababababababababababababababababababababababababababababababababab\
    abababDa38D2dr6b41rmD2v2tDf45mfrf2rf2rfD8e27D4e4r2D11A6s3r2tr2v2f11rAr3e32de10f21i10r4e2fe\
    99ref7Avf6d2f2vf4e2i10e3v2er14DAefe30f27D2e89f11eD14i10e33f9d2vr3dD2ft2e22f4df9df3df5D2r15\
    De25f3D2rDe11D5e24ue7A2D5f9e41df24Af32ge54fgfeg3f8g4fg2ef7e10f2r2i10rde15fg2De8D2e2D2e22De\
    7DeD3e4D2feg3f4D2g2D2g2feD8gD4e2De3f2D2i10e2t2k6vterfD2f2gDe6D4e2D2e22De7De2De2De2D2fDg3f2\
    D4f2D2f3D3fD7e4DeD7i10f2e3frD10f2gDe9De3De22De7De2De5D2feg3f5Df2gDg2fD2eD15e2f2D2i10rtD7ef\
    6Dfg2De8D2e2D2e22De7De2De5D2fegfgf4D2g2D2g2fD7f2gD4e2De3f2D2i10vek6D10feDe6D3e3De4D3e2DeDe\
    2D3e2D3e3D3e12D4g2fg2D3g3Dg3fD2eD6gD14i10k3v6tvD5fg3fe8De3De23De16D2fef3g4Df3Df4D7f2De3De2\
    D2e2f2D2i10D7rk7vefg2re8De3De23De10De5D2fegfg5Dfg2Dg2f2D7g2D5e3De2f2D2i10De2gD12f2g2e9De3D\
    e41f2eg3f4Dg3Dg3fevD4e3gk7e3f2D2i10k9ve6Dfg2De18D3e24De9DeD2e7D3fD4g3f3DfDg8D6i10D2g2rD12e\
    48fe2f7D4te6df8ri10r2D37e2DeDe5De24DeDe10fe2f9eD2e5DdDf7Di10D2e4D32ev3r15vrv3f2v6i10k10vfv\
    fvfnonog2e8De36D4f14gf5rf2e5f11Df36Dv8fv6Dv2r5v4r2D37e43g2f4gf6gf2g2f2ei10r6e6g2f2e4f3eg3e\
    2g7e3f4e13fg2f2g6fegi10g3fv2a38DaD5aD2b43rdb3e329De4D2e7DeDe4D2e41De4D2e33De4D2e7DeDe4D2e1\
    5De57De4D2e67D2f3r9k20D3e16v10D6a86D2b6D2me620vre17we26noD3e75r3j3e8D7e18f3gD9e19f2gr2D9e1\
    8f2D12e13De3Df2D12e52f2gf7g8fg2f11r3dr3tefD2i10D6k10D6r6mr4f3Afi10D6e35de53D7e5f2e34feD5e7\
    0D10e31Df3g4f2g3D4g2fg6f3D4vD3r2i10e30D2e5D11e44D4e26D6i10kD3v34e23f2g2fD2r2e53gfgf7Dfgfg2\
    f8g6f10D2fi10D6i10D6r7dr6D2f14hf31D2f12D20f4ge47fgf5gfg5fg2e8Dr2i10r7v10f9v9r3f2ge30gf4g2f\
    2gf3e2i10e44fgf2g3fgf3g2D8r4e36g8f8g2f2D3r5i10D3e3i10e30d6r2b9abD5a43D2a3r8D8f3rf13gf7e4fe\
    6fe2gf2eD5b44d63b13db34d37f64ababababababababababababababababababababababababababababababa\
    babababababababababababababababababababababababababababababababababababababababababababab9\
    ababababababababababababababababababababababababababababababababababababababababababababab\
    abababab9a8b6D2a6D2b8a8b8a8b6D2a6D2b8DaDaDaDab8a8b14D2b8c8b8c8b8c8b5Db2a4cubu3b3Db2a4cu3b4\
    D2b2a4Du3b8a5u3D2b3Db2a4cu2Dw11A5m6r2pqnp2qnpr8xyA5wr9pqr4l2r3snor11srlr10wA5DA10kdD2k6s3n\
    odk10s3noDd13D3t34D14f13h4fh3f12D15v2av4av2ba3b2a3bvav2sa5v6avavava4vba4be4bv2b2a2s5ab4vsv\
    2bvk16j35abj4kv2D4s5v5s2v4sv2sv2sv7sv31s2v2svsv31s268v8nonov20s2v7nov81sv30s25v40s6v72D22v\
    11D21k60v78k22v183sv9sv54s8v111sv248nononononononok30v44s5nos31nononononos16v256s131nonono\
    nonononononononos63nonos32nos258v48s21v2s6v39D2v138a48b48aba3b2abababa4bab2ab6d2a3babababa\
    bababababababababababababababababababababababababababababababababababababababababababababa\
    b2v6ababf3abD5r4kr2b38DbD5bD2e56D7drD14fe23D9e7De7De7De7De7De7De7De7Df32r2pqpqr3pqrpqr9mr2\
    mrpqr2pqnonononor5dr10m2r4mrnr13v2r3nonononomD34v26Dv89D12v214D26v16wr3vdejnononononov2non\
    ononomno2vj9f4g2md5v2j3derv2De86D2f2u2d2eme90rd3eD5e43De94Dv2k4v10e32v38D9ve16v31Dk10v30k8\
    vk15v32k10v39k15v320e6592v64e21013de1143D3v55D9e40d6r2e268dr3e16i10e2D20ababababababababab\
    ababababababababababababababefh3rf10rdababababababababababababababd2f2e70j10f2r6D8u23d9u2a\
    babababababab3abababababababababababababababababababababababababababababababdb8ababa2babab\
    ababdu2ababeabab3ababababababababababa5ba5babababababababa4baba2babababababababaD20d4abed2\
    be7fe3fe4fe23g2f2gv4fD3k6v2tvD6e52r4D8g2e50g16f2D8r2i10D6f18e6r3ere2fi10e28f8r2e23f11g2D11\
    re29D3f3ge47fg2f4g2f2g3r13Ddi10D4r2e5fde9i10e5De41f6g2f2g2f2D9e3fe8fgD2i10D2r4e16de6v3egfg\
    e50fef3e2f2e5f2efeD24e2dr2e11gf2g2r2ed2gfD10e6D2e6D2e6D9e7De7Db43ud4b9du2D4b80e35g2fg2fg2r\
    gfD2i10D6e11172D12e23D4e49D4B2048C6400e366D2e106D38b7D12b5D5efe10se13De5DeDe2De2De108u17v1\
    6e363onv16e64v2e54v8D32e12tv3f16r7norD6f16rm2l2nonononononononor2nor4l3r3Dr4mnononor3sms3D\
    rtr2D4e5De135D2ADr3tr3norsrmr2i10r2s3r2a26nroulub26nsosnornor2e10de45d2e31D3e6D2e6D2e6D2e3\
    D3t2suvt2Dvs4v2D10A3v2D2e12De26De19De2De15D2e14D34e123D5r3D4k45D3v9j53k4v17k2v3Dv13D3vD47v\
    45fD130e29D3e49D15fk27D4e32k4D9e20je8jD5e38f5D5e30Dre36D4e8rj5D42a40b40e78D2i10D6a36D4b36D\
    4e40D8e52D11ra11Da15Da7Da2Db11Db15Db7Db2D3e52D12e311D9e22D10e8D24d6Dd42Dd9D69e6D2eDe44De2D\
    3eD2e23Drk8e23v2k7e31D8k9D48e19De2D5k5e22k6D3re26D5re26D38e56D4k2e2k16D2k46ef3Df2D5f4e4De3\
    De29D2f3D4fk9D7r9D7e29k2re29k3D32e8ve28f2D4k5r7D9e54D3r7e22D2k8e19D5k8e18D7r4D12k7D80e73D5\
    5a51D13b51D7k6e36f4D8i10D6i10e4dea22D3f5mdb22D8s2D208k31De42Df2mD2e2D16e3de2D8rv8D33f6e29k\
    10eD8e22f11k4r5D22e18f4r4D38e21k7D20e23D9gfge53f15r7D4k20i10fe2f2eD9f3ge45g3f4g2f2r2Ar4fD1\
    0AD2e25D7i10D6f3e36f5gf8Di10r4eg2eD8e35fr2eD9f2ge48g3f9g2e4r4f4rgfi10erer3Dk20D11e18De25g3\
    f3g2fgf2r6fe2fD62e7DeDe4De15De10rD6e47fg3f8D5i10D6f2g2De8D2e2D2e22De7De2De5Df2eg2fg4D2g2D2\
    g3D2eD6gD5e5g2D2f7D3f5D11e10DeD2eDe38Deg3f6DgD2gDg4Dg2fgfefer2Dr2D8f2D29e53g3f8g2f3gfe4r5i\
    10r2Drfe3D30e48g3f6gfg4f2gf2e2reD8i10D166e47g3f4D2g4f2gf2r23e4f2D34e48g3f8g2fgf2r3eD11i10D\
    6r13D19e43fgfg2f6gferD6i10D6i20D28e27D2fgfg2f4gf5D4i10k2r3ve7D185e44g3f9gf2rD100a32b32i10k\
    9D12e8D2eD2e8De2De24g6Dg2D2f2gfegegfr3D9i10D70e8D2e39g3f4D2f2g4feregD27ef10e40f6gef4r8fD8e\
    f6g2f3e46f13gf2r3er5D13e73D7r10D86fgf3gfgD88e33rD14i10D6e9De37gf7Df6gfer5D10i10k19D3r2e30D\
    2f22Dgf7gf2gf2D73e7De2De38f6D3fDf2Df7efD8i10D6e6De2De32g5Df2Dg2fgfeD7i10D6e41de2D4i10D246e\
    19f2g2r2D7f2ege13De34g2f5D3g2fgfr13i10fD85eD15k21v8t4v17D13re922D102j111Dr5D11e196D2636e97\
    r2D13e1072A16fe6f15D10e3995D5e583D6841e30f12g3f3i10D1734e569D7e31Di10D4r2e79Di10D6e30D2f5r\
    D10e48f7r5v4d4rvD10i10Dk7De21D5e19D432d3e40d2r3i10D198a32b32k23r4D5a25D2b25D44e75D4feg55D7\
    f4d13D64d2rdfD11g2d2j3D9e7382D41e32D97e115D8701d4Dd7Dd2De291D15eD29e3D2eD14e4D8e396D2308e1\
    07D5e13D3e9D7e10D2vf2rA4D3932v240i10v3D3v436D6v23D15v16sD15f46D2f23D9v116D60v246D10v39D2v6\
    0g2f3v3g6A8f8v2f7v30f4v61D21v66f3vD122k20D12k20D12v87D9k25D135a26b26a26b7Db18a26b26aDa2D2a\
    D2a2D2a4Da8b4DbDb7Db11a26b26a2Da4D2a8Da7Db26a2Da4Da5DaD3a7Db26a26b26a26b26a26b26a26b26a26b\
    26a26b28D2a25sb25sb6a25sb25sb6a25sb25sb6a25sb25sb6a25sb25sb6abD2i50v512f55v4f50v8fv14fv2r5\
    D15f5Df15D1104b10eb20D6b6D213f7Df17D2f7Df2Df5D5d62D33fD112e45D3f7d7D2i10D4evD320e30fD17e44\
    f4i10D5tD464e27df4i10D214e30f2ei10D4rD192e31De3fe2fe7f2e5fD8edD224e7De4De2De15De197D2k9f7D\
    41a34b34f7dD4i10D4r2D785k59vk3tk4D76k45vk15D194e4De27De2DeD2eDe10De4DeDeD6eD4eDeDeDe3De2De\
    D2eDeDeDeDeDe2DeD2e4De7De4De4DeDe10De17D5e3De5De17D52s2D270v44D4v100D12v15D2v15Dv15Dv37D10\
    k13v161D56v29D13v44D4v9D7v2D14v6D154v251u5v729D3v17D3v13D3v218D6v12D4vD15v12D4v56D8v10D6v4\
    0D8v30D2v12D4v2D14s9D39v344D8v14D2v13D3v11D3v57DvD4v16D2v12D4v10D7v147Dv92i10vD1029e42720D\
    32e4382D2e5774D2e7473D15e622D2466e542D1506e4939D5e8490D707463AD30A96D128f240D65040C65534D2\
    C65534D2";
