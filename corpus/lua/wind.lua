local wind = {speed = 35}
if wind.speed > 30 then print("gale") end
