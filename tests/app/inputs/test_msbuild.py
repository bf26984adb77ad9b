import shlex
import tracemalloc
from itertools import pairwise

import pytest

from app.inputs.spec.document import SpecError
from tests.support.projects import as_windows_saves

PROJECT = r"""<?xml version="1.0" encoding="utf-8"?>
<Project xmlns="http://schemas.microsoft.com/developer/msbuild/2003">
  <ItemGroup>
    <ProjectConfiguration Include="Debug|x64" />
    <ProjectConfiguration Include="Release|Win32" />
    <ProjectConfiguration Include="Release|x64" />
  </ItemGroup>
  <PropertyGroup Condition="'$(Configuration)|$(Platform)'=='Debug|X64'">
    <UseDebugLibraries>true</UseDebugLibraries>
  </PropertyGroup>
  <Import Project="$(VCTargetsPath)\Microsoft.Cpp.props" />
  <Import Project="$(UserRootDir)\user.props" Condition="exists('$(UserRootDir)\user.props')" />
  <Import Project="..\SHEETS\shaders.props" />
  <ItemGroup>
    {}
  </ItemGroup>
</Project>
"""
SHEET = r"""<Project>
  <PropertyGroup>
    <Level Condition="'$(Level)' == ''">2</Level>
    <Unused>$([System.DateTime]::Now)</Unused>
  </PropertyGroup>
  <ItemDefinitionGroup>
    <ClCompile Condition="$(NobodyKnows) &gt; 3"><Optimization>Full</Optimization></ClCompile>
    <FxCompile>
      <ShaderModel>6.2</ShaderModel>
      <ShaderType>Pixel</ShaderType>
      <PreprocessorDefinitions>LEVEL=$(Level);%(PreprocessorDefinitions)</PreprocessorDefinitions>
    </FxCompile>
  </ItemDefinitionGroup>
</Project>
"""
BLUR = r'<FxCompile Include="shaders\BLUR.hlsl">{}</FxCompile>'
PLAIN = (
    "dxc /nologo /E main /T ps_6_2 /D LEVEL=2 /Fo /src/game/x64/Release/Blur.cso Shaders/Blur.hlsl"
)


@pytest.fixture
def project(load):
    def project(items, save=str, **properties):
        files = {"game/game.vcxproj": PROJECT.format(items), "sheets/shaders.props": SHEET}
        files = {name: save(text) for name, text in files.items()}
        sources = {"game/Shaders/Blur.hlsl": "", "game/Shaders/Sky.hlsl": "", "inc/a.hlsli": ""}
        return load(files | sources, properties=properties)

    return project


def commands(job):
    return [shlex.join(build.steps[0]) for build in job.builds]


@pytest.mark.parametrize(
    "save",
    [
        str,
        as_windows_saves,
        lambda text: text.encode("utf-16"),
        lambda text: "\n" + text.replace("\n", "\n\n"),
        lambda text: text.replace("FxCompile", "FXCompile").replace("Pixel", "pixel"),
    ],
)
def test_an_item_is_compiled_as_its_sheets_and_the_defaults_say(project, save):
    job = project(BLUR.format(""), save)
    assert commands(job) == [PLAIN]
    assert (job.builds[0].directory, job.notes) == (
        "game",
        ["Reading game.vcxproj as Release|x64."],
    )
    assert "game/Shaders/Blur.hlsl" in job.selection.files


def test_the_configuration_and_given_properties_decide(project):
    job = project(BLUR.format(""), Configuration="debug", Level="5")
    assert commands(job) == [
        "dxc /nologo /E main /T ps_6_2 /D LEVEL=5 /Fo /src/game/x64/Debug/Blur.cso /Od /Zi "
        "Shaders/Blur.hlsl"
    ]


def test_an_item_adds_to_and_overrides_its_definition(project):
    settings = r"""<ShaderType>Library</ShaderType><ShaderModel>6.3</ShaderModel>
        <EntryPointName /><ObjectFileOutput></ObjectFileOutput>
        <AdditionalIncludeDirectories>$(ProjectDir)..\inc</AdditionalIncludeDirectories>
        <PreprocessorDefinitions>A=1%3B;%(PreprocessorDefinitions)</PreprocessorDefinitions>
        <HeaderFileOutput>$(IntDir)%(Filename).h</HeaderFileOutput>
        <VariableName>g_%(Filename)</VariableName>
        <AdditionalOptions>-HV 2021 /Fd "my pdbs\" %(AdditionalOptions)</AdditionalOptions>"""
    assert project(BLUR.format(settings)).builds[0].steps[0] == (
        *("dxc", "/I", "/src/inc", "/nologo", "/T", "lib_6_3", "/D", "A=1;", "/D", "LEVEL=2"),
        *("/Fh", "x64\\Release\\Blur.h", "/Vn", "g_Blur", "-HV", "2021", "/Fd", "my pdbs\\"),
        "Shaders/Blur.hlsl",
    )


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("'$(Platform)' != 'Win32' And !('$(Level)' == '3')", True),
        ("$(Level) &gt;= 10 or Exists('Shaders\\none.hlsl')", False),
        ("Exists('shaders\\sky.hlsl') and HasTrailingSlash('$(OutDir)')", True),
        ("$(Configuration.Contains('Rel'))", True),
        ("'$(Unknown)' == 'x' and false", False),
        ("'$(UseDebugLibraries)' == 'off'", True),
    ],
)
def test_conditions_are_decided(project, condition, holds):
    job = project(
        BLUR.format(f'<TreatWarningAsError Condition="{condition}">true</TreatWarningAsError>')
    )
    assert ("/WX" in job.builds[0].steps[0]) == holds


def test_shared_settings_choices_and_optional_imports(load):
    shared = """<Project><Choose>
        <When Condition="'$(Platform)' == 'ARM64'"><PropertyGroup><M>6.0</M></PropertyGroup></When>
        <Otherwise><PropertyGroup><M>6.6</M></PropertyGroup></Otherwise></Choose></Project>"""
    project = r"""<Project><Import Project="$(VCTargetsPath)\Microsoft.Cpp.Default.props"/>
        <Import Project="$(Sdk)x.props" Condition="Exists('$(Sdk)x.props')"/><ItemGroup>
        <FxCompile Include="a.hlsl" ShaderType="Mesh" ShaderModel="$(M)"/></ItemGroup></Project>"""
    job = load({"game/a.vcxproj": project, "Directory.Build.props": shared})
    assert commands(job) == ["dxc /T ms_6_6 a.hlsl"]
    assert job.options.notes == job.notes[1:] == ["Passed over the optional import $(Sdk)x.props."]


def test_wildcards_removals_and_excluded_items(project):
    every = r'<FxCompile Include="Shaders\*.hlsl" />'
    assert len(project(every).builds) == 2
    for without in (
        r'<FxCompile Remove="Shaders\Sky.hlsl" />',
        r'<FxCompile Update="Shaders\Sky.hlsl" ExcludedFromBuild="true" />',
    ):
        assert commands(project(every + without)) == [PLAIN]


def test_what_visual_studio_gives_to_another_compiler_is_skipped(project):
    old = r'<FxCompile Include="Shaders\Sky.hlsl"><ShaderModel>5.0</ShaderModel></FxCompile>'
    custom = '<CustomBuild Include="{}.hlsl"><Command>{}</Command></CustomBuild>'
    items = [BLUR.format(""), old, custom.format("b", "$(Tool) b.hlsl")]
    job = project("".join([*items, custom.format("c", "dxc.exe /T vs_6_0 %(Identity)")]))
    assert commands(job) == [PLAIN, "dxc /T vs_6_0 c.hlsl"]
    unknown, fxc = job.options.skipped
    assert "$(Tool) is not defined" in unknown.reason
    assert fxc.command.startswith("fxc.exe /nologo /E main /T ps_5_0")


RULE = '<CustomBuild Include="b.dxil.rule"><Command>{}</Command></CustomBuild>'
EVENT = """</ItemGroup><ItemDefinitionGroup>
    <{0}><Command>{{}}</Command></{0}></ItemDefinitionGroup><ItemGroup>"""
SCRIPTS = [RULE, EVENT.format("PreBuildEvent"), EVENT.format("PostBuildEvent")]
EXEC = '</ItemGroup><Target Name="T"><Exec Command="{}"/></Target><ItemGroup>'


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_compile_in_any_script_of_the_project_is_audited(project, script, root):
    lines = "setlocal\nxcopy /y a.txt out\ndxc.exe /T vs_6_0 c.hlsl\nendlocal &amp; goto :done"
    job = project(BLUR.format("") + script.format(lines))
    assert commands(job) == [PLAIN, "dxc /T vs_6_0 c.hlsl"]
    assert (job.options.skipped, job.selection.root) == ([], root)


@pytest.mark.parametrize(
    ("items", "skipped", "notes"),
    [
        (EXEC.format("dxc.exe /T vs_6_0 c.hlsl"), 1, 0),
        (EXEC.format("house %(Shader.FullPath)"), 1, 0),
        (EXEC.format("copy c.hlsl out"), 0, 0),
        (RULE.format("$(Sdk)dxc.exe $(Flags)"), 1, 0),
        (SCRIPTS[1].format("$(CompileShaders)"), 1, 0),
        (SCRIPTS[2].format("copy c.hlsl $(Deploy)"), 0, 1),
    ],
)
def test_a_script_that_cannot_be_audited_is_in_the_report(project, items, skipped, notes):
    options = project(BLUR.format("") + items).options
    assert (len(options.skipped), len(options.notes)) == (skipped, notes)


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (BLUR.format("<VariableName>$(Prefix)</VariableName>"), r"line 15: .*--property Prefix="),
        ("<FxCompile Include=\"a.hlsl\" Condition=\"'$(Rays)'=='1'\"/>", r"line 15: .*\$\(Rays\)"),
        (
            BLUR.format("<VariableName>$(Unused)</VariableName>"),
            r"\.\./sheets/shaders.props, line 4: \$\(\[System.DateTime\]::Now\) can be",
        ),
        ('<FxCompile Include="a.hlsl" Condition="a b"/>', 'line 15: the condition "a b" is not'),
        ('<FxCompile Include="@(Shaders)"/>', r"line 15: @\(Shaders\) can be evaluated only"),
        (BLUR.format("<ShaderType>Pixie</ShaderType>"), "line 15: .* ShaderType Pixie"),
        ("<FxCompile>", "line 16: not valid XML: mismatched tag"),
        ("", "it has no FxCompile items"),
        (
            '</ItemGroup><Target Name="More"><ItemGroup><FxCompile Include="x"/></ItemGroup>'
            "</Target><ItemGroup>",
            "line 15: the target More changes FxCompile items",
        ),
    ],
)
def test_what_cannot_be_evaluated_is_refused_by_name_and_line(project, items, message):
    with pytest.raises(SpecError, match=f"game.vcxproj: {message}"):
        project(items)


def test_an_unknown_configuration_is_refused_with_the_known_ones(project):
    with pytest.raises(
        SpecError, match=r"no configuration Ship\|\*: .* Debug\|x64, Release\|Win32"
    ):
        project(BLUR.format(""), Configuration="Ship")


def test_a_property_that_doubles_itself_is_refused(load):
    doubling = "<A>x</A>" + "<A>$(A)$(A)</A>" * 60
    items = '<ItemGroup><FxCompile Include="$(A)"/></ItemGroup>'
    with pytest.raises(SpecError, match="a value is over 1,000,000 characters"):
        load({"a.vcxproj": f"<Project><PropertyGroup>{doubling}</PropertyGroup>{items}</Project>"})


TLOG = r"""^C:\MY WORK\GAME\SHADERS\BLUR.HLSL
/I"C:\MY WORK\INC" /nologo /E"main" /T ps_6_0 /Fo "x64\Blur.cso" C:\MY WORK\GAME\SHADERS\BLUR.HLSL

^C:\MY WORK\GAME\SHADERS\SKY.HLSL
/nologo /E"main" /T vs_5_0 "C:\MY WORK\GAME\SHADERS\SKY.HLSL"
"""
TREE = {"Game/Game.vcxproj": "", "Game/Shaders/Blur.hlsl": "", "inc/a.hlsli": ""}


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-8-sig"])
def test_a_tlog_finds_its_files_in_any_case_and_its_project(load, encoding):
    log = TLOG.replace("\n", "\r\n").encode(encoding)
    job = load({"Game/x64/Game.tlog/fxc.command.1.tlog": log} | TREE)
    assert commands(job) == [
        "dxc /I/src/inc /nologo /Emain /T ps_6_0 /Fo 'x64\\Blur.cso' /src/Game/Shaders/Blur.hlsl"
    ]
    assert job.builds[0].directory == "Game"
    assert job.selection.files == ["Game/Shaders/Blur.hlsl", "inc/a.hlsli"]
    assert [command.reason.split()[0] for command in job.options.skipped] == ["fxc"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("fxc.command.1.tlog", "\n/T ps_6_0 a.hlsl", r"line 2: a .tlog starts with \^"),
        ("fxc.command.1.tlog", "^C:\\A.HLSL\n", "line 1: no command follows"),
        ("fxc.command.1.tlog", '^C:\\A.HLSL\n/E"main', "line 2: a quotation mark"),
        ("fxc.read.1.tlog", TLOG, "it lists files and not commands"),
    ],
)
def test_a_bad_tlog_is_refused_with_its_line(load, name, text, message):
    with pytest.raises(SpecError, match=f"{name}: {message}"):
        load({name: text.encode("utf-16")})


def test_a_build_log_has_its_compiler_unquoted_and_its_commands_in_their_projects(load):
    log = r"""1>Project "C:\My Work\All.sln" on node 1 (default targets).
1>Project "C:\My Work\All.sln" (1) is building "C:\My Work\game\Game.vcxproj" (2) on node 1 (x).
2>FxCompile:
    C:\Program Files (x86)\Windows Kits\10\bin\dxc.exe /Zi /T ps_6_0 shaders\blur.hlsl (TaskId:7)
    Compiling Blur.hlsl
2>Shaders\Blur.hlsl(3,1): warning: see a.hlsl
2>Done Building Project "C:\My Work\game\Game.vcxproj" (default targets).
"""
    job = load({"msbuild.log": log.encode("utf-16")} | TREE, recorded_root=r"C:\My Work")
    assert commands(job) == ["dxc /Zi /T ps_6_0 Shaders/Blur.hlsl"]
    assert (job.builds[0].directory, job.options.skipped) == ("Game", [])


WHOLE = r"""<Project>
  <ItemGroup><ProjectConfiguration Include="Release|x64" /></ItemGroup>
  <Import Project="$(VCTargetsPath)\Microsoft.Cpp.Default.props" />
  <Import Project="$(VCTargetsPath)\Microsoft.Cpp.props" />
  {}
  <ItemGroup>
    <FxCompile Include="a.hlsl" ShaderType="Pixel" ShaderModel="6.0" />
  </ItemGroup>
  <Import Project="$(VCTargetsPath)\Microsoft.Cpp.targets" />
</Project>"""


def defining(macro):
    value = f"<PreprocessorDefinitions>%(PreprocessorDefinitions);{macro}</PreprocessorDefinitions>"
    return f"<ItemDefinitionGroup><FxCompile>{value}</FxCompile></ItemDefinitionGroup>"


def setting(**properties):
    values = "".join(f"<{name}>{value}</{name}>" for name, value in properties.items())
    return f"<PropertyGroup>{values}</PropertyGroup>"


def test_forced_sheets_are_read_before_and_after_each_of_visual_studios_files(load):
    steps = ("DefaultProps", "Props", "Targets")
    hooks = [f"{when}Cpp{step}" for step in steps for when in ("Before", "After")]
    forced = {
        f"ForceImport{hook}": f"$(MSBuildThisFileDirectory){hook}.props" for hook in hooks[1:]
    }
    files = {
        "p.vcxproj": WHOLE.format(defining("Own")),
        "Directory.Build.props": f"<Project>{setting(**forced)}{defining('Shared')}</Project>",
        "a.hlsl": "",
    } | {f"{hook}.props": f"<Project>{defining(hook)}</Project>" for hook in hooks}
    job = load(files, properties={f"ForceImport{hooks[0]}": f"{hooks[0]}.props"})
    (words,) = (build.steps[0] for build in job.builds)
    macros = [word for flag, word in pairwise(words) if flag == "/D"]
    assert macros == [hooks[0], "Shared", *hooks[1:4], "Own", *hooks[4:]]


@pytest.mark.parametrize("sheet", [r"$(EngineDir)\s.props", r"D:\engine\s.props"])
def test_a_forced_sheet_that_only_the_real_build_can_find_is_refused(load, sheet):
    files = {"p.vcxproj": WHOLE.format(setting(ForceImportAfterCppTargets=sheet)), "a.hlsl": ""}
    with pytest.raises(SpecError, match="--property"):
        load(files)
    for absent in ("", "absent.props"):
        assert load(files, properties={"ForceImportAfterCppTargets": absent}).builds


@pytest.mark.parametrize(
    "growth",
    [
        setting(B="$(A.Replace('x', '$(A)'))"),
        setting(B="$(A.Replace('', '$(A)'))"),
        setting(**{f"B{n}": "$(A)y" for n in range(1000)}, B="y"),
    ],
    ids=["replaced", "inserted", "copied"],
)
def test_a_small_project_that_expands_without_end_is_refused_in_little_memory(
    load, growth, monkeypatch
):
    # A read reserves that much without touching it, which tracemalloc would count.
    monkeypatch.setattr("app.inputs.text.MAX_BYTES", 1 << 20)
    doubled = setting(A="x") + setting(A="$(A)$(A)") * 18
    tracemalloc.start()
    try:
        with pytest.raises(SpecError, match="characters"):
            load({"p.vcxproj": WHOLE.format(doubled + growth + defining("$(B)")), "a.hlsl": ""})
        assert tracemalloc.get_traced_memory()[1] < 80 << 20
    finally:
        tracemalloc.stop()
