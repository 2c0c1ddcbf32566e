// Compiles the input as a fragment shader, to SPIR-V, and that to Metal and HLSL with SPIRV-Cross. One that starts with a
// slash is HLSL, and any other GLSL.
#include <../spirv-cross/spirv_hlsl.hpp>
#include <../spirv-cross/spirv_msl.hpp>
#include <SPIRV/GlslangToSpv.h>
#include <glslang/Public/ResourceLimits.h>
#include <glslang/Public/ShaderLang.h>

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    static bool is_ready = glslang::InitializeProcess();
    const int length = size;
    const auto rules = EShMessages(EShMsgSpvRules | EShMsgVulkanRules);
    glslang::TShader shader(EShLangFragment);
    shader.setStringsWithLengths(&data, &length, 1);
    shader.setEntryPoint("main");
    auto language = size && data[0] == '/' ? glslang::EShSourceHlsl : glslang::EShSourceGlsl;
    shader.setEnvInput(language, EShLangFragment, glslang::EShClientVulkan, 100);
    shader.setEnvClient(glslang::EShClientVulkan, glslang::EShTargetVulkan_1_1);
    shader.setEnvTarget(glslang::EShTargetSpv, glslang::EShTargetSpv_1_3);
    glslang::TProgram program;
    program.addShader(&shader);
    if (is_ready && shader.parse(GetDefaultResources(), 450, true, rules) && program.link(rules) && program.mapIO()) {
        std::vector<unsigned> words;
        glslang::GlslangToSpv(*program.getIntermediate(EShLangFragment), words);
        try {
            spirv_cross::CompilerMSL(words).compile();
            spirv_cross::CompilerHLSL(words).compile();
        } catch (const spirv_cross::CompilerError &) {
        }
    }
    return 0;
}
