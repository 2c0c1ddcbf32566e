#version 450
layout(location = 0) in vec3 place;
layout(location = 0) out vec4 colour;
layout(binding = 0) uniform Fog { float density[2]; } fog;
void main() {
    float depth = 0.0;
    for (int layer = 0; layer < 2; layer++) depth += fog.density[layer] * length(place);
    colour = vec4(mix(place, vec3(0.5), exp(-depth)), 1.0);
}
